// Misses by workload and cause, ranked by what a fix would save.

import { address } from "../address.js";
import { seesDetails, topUsage } from "../api.js";
import { share } from "../chart.js";
import {
  badge,
  column,
  deferred,
  empty,
  figures,
  h,
  inParts,
  link,
  note,
  notice,
  properties,
  section,
  table,
} from "../dom.js";
import { count, dollars, placeInWords, plural } from "../format.js";
import { filtersOf, inWords, subject } from "../period.js";
import { callersOf, isOneWorkload, partialNote } from "../totals.js";

const [ROWS, NOTICES] = [10, 3];

export default function fixes(query, caller) {
  const filters = filtersOf(query);
  const withLinks = (row) => ({
    ...row,
    name: filters.team ? row.workload : `${row.team} / ${row.workload}`,
    calls:
      seesDetails(caller, row.team) &&
      address("calls", { ...filters, team: row.team, workload: isOneWorkload(row) && row.workload, cause: row.cause }),
  });

  async function load() {
    const report = await topUsage("workload,cause", filters);
    if (report.total.requests === 0) return empty(`No calls ${inWords(filters)}`, "Choose another period.");
    const misses = report.items.filter((row) => row.cause).map(withLinks);
    return [
      partialNote(report),
      await ranking(misses.filter(needsFix), filters),
      await others(misses.filter((row) => !needsFix(row))),
    ];
  }
  async function dearer() {
    const rows = (await topUsage("workload", filters)).items.filter((row) => row.dearerThanAsSent).map(withLinks);
    rows.sort((a, b) => b.dearerThanAsSent.usd - a.dearerThanAsSent.usd);
    return rows.length > 0 && inParts(rows, NOTICES, (shown) => shown.map(dearerNotice));
  }
  return { title: `What to fix for ${subject(filters)}`, content: [h("div.quiet", deferred(dearer)), deferred(load)] };
}

function dearerNotice({ name, calls, dearerThanAsSent: { usd, cause, fix } }) {
  const loss = h("b", `${name} cost an estimated ${dollars(usd)} more than as sent.`);
  return notice("poor", loss, " The cause is ", h("code", cause), `. ${fix} `, calls && link(calls, "See its calls"));
}

/** A model with no price loses tokens, but no known dollars. */
const needsFix = (row) => row.lostTokens > 0 && row.fixableUsd !== 0;

async function ranking(rows, period) {
  if (rows.length === 0) return empty("Nothing to fix", `No miss ${inWords(period)} is known to need a change.`);
  const total = rows.reduce((sum, row) => sum + row.fixableUsd, 0);
  const hasExpired = rows.some((row) => row.cause === "expired");
  const amount = total > 0 ? `${hasExpired ? "at most " : ""}${dollars(total)}` : "an unknown amount";
  return [
    h(
      "p",
      h("b", `These fixes would have saved ${amount} ${inWords(period)}.`),
      " That is an estimate of the extra paid for tokens that could have been read from the cache.",
      hasExpired && " Where entries expired, a fix saves less than is shown: an entry for an hour costs more to write.",
    ),
    await inParts(rows, ROWS, (shown) =>
      h(
        "ol.fixes",
        shown.map((row) => card(row, rows[0].fixableUsd)),
      ),
    ),
  ];
}

function card(row, most) {
  return h(
    "li",
    h(
      "div.loss",
      h("b", dollars(row.fixableUsd)),
      h("small", `${count(row.lostTokens)} tokens in ${plural(row.requests, "call")}`),
      h("span.track", h("i", { style: { width: share(row.fixableUsd, most) } })),
    ),
    h(
      "div",
      h("h2", row.name, " ", badge(row.cause)),
      h("small", callersOf(row).join(" · ")),
      advice(row),
      row.calls && h("p", link(row.calls, "See the calls")),
    ),
  );
}

function advice({ example, calls, team }) {
  if (!calls) return note("The place and the fix are shown only to a key that can read this team's calls.");
  if (!example) return note("No example is on record. For 14 days, each call shows its own place and fix.");
  return properties(
    ["Fix", example.fix],
    ["Place", example.place && [h("code", example.place), ` (${placeInWords(example.place)})`]],
    ["Example", [example.explanation, " ", link(address("call", { team, id: example.id }), "Open")]],
  );
}

async function others(rows) {
  const columns = [
    column("Workload", (row) => row.name),
    column("Cause", (row) => (row.calls ? link(row.calls, row.cause) : row.cause)),
    figures("Calls", (row) => count(row.requests)),
    figures("Lost", (row) => dollars(row.lostUsd)),
  ];
  return (
    rows.length > 0 &&
    section(
      "Other misses",
      note(
        "No change of yours would save these: a prompt was new, Bedrock lost its entry, or a call was in a holdout.",
      ),
      await inParts(rows, ROWS, (shown) => table(columns, shown)),
    )
  );
}
