// Where the money went, and what changed since the period before, by team, workload, model, key or tag.

import { ALL_TEAMS, address } from "../address.js";
import { seesDetails, topUsage } from "../api.js";
import { choices } from "../controls.js";
import { badge, column, deferred, figures, h, inParts, link, note, section, table } from "../dom.js";
import { UNKNOWN, count, dollarChange, dollars } from "../format.js";
import { before, inWords, length, today } from "../period.js";
import { TOTALS_COLUMNS, callersOf, isOneWorkload, partialNote } from "../totals.js";
import { budgetBadge } from "./budget.js";
import { CACHING_SAVED_LESS, changeInWords, changes } from "./changes.js";

const ROWS = 10;
const CHANGES = 5;
const TAG = "tag:";

/** `filter` is what selects a row's calls. A row's name leads to its own overview, where there is one. */
const GROUPS = {
  team: { title: "Team", filter: (row) => ({ team: row.key }), hasOverview: true },
  workload: {
    title: "Workload",
    filter: (row) => isOneWorkload(row) && { workload: row.key },
    hasOverview: true,
    remarks: callersOf,
  },
  model: { title: "Model", filter: (row) => row.key && { model: row.key } },
  key: {
    title: "Key",
    name: (row) => row.keyNote ?? row.key,
    filter: (row) => row.key && { key: row.key },
    remarks: (row) => [row.keyNote && row.key],
  },
};

function groupOf(by) {
  if (!by.startsWith(TAG)) return GROUPS[by];
  const tag = by.slice(TAG.length);
  return {
    title: `Tag ${tag}`,
    name: (row) => row.key ?? "(untagged)",
    filter: (row) => ({ tag: `${tag}=${row.key ?? ""}` }),
    hasOverview: true,
  };
}

/** `loadingBudgets` is the promise of `loadBudgets`, by which teams are marked. */
export function breakdownSections(chosen, filters, caller, loadingBudgets) {
  const offered = Object.keys(GROUPS).filter((group) => !filters[group]);
  const by = offered.includes(chosen) || (chosen?.startsWith(TAG) && !filters.tag) ? chosen : offered[0];
  const { title, name = (row) => row.key, filter, hasOverview, remarks } = groupOf(by);
  const selecting = (row) => filter(row) && { ...filters, team: row.team ?? filters.team ?? ALL_TEAMS, ...filter(row) };
  const first = column(title, (row) => {
    const about = [!filters.team && by !== "team" && row.team, ...(remarks?.(row) ?? [])].filter(Boolean);
    return [
      hasOverview && selecting(row) ? link(address("overview", selecting(row)), name(row)) : (name(row) ?? UNKNOWN),
      about.length > 0 && h("small", about.join(" · ")),
    ];
  });
  const calls = figures("Calls", (row) =>
    selecting(row) && seesDetails(caller, selecting(row).team)
      ? link(address("calls", selecting(row)), count(row.requests))
      : count(row.requests),
  );
  const fixes = (row) => address("fixes", selecting(row) || {});
  const report = topUsage(by, filters);

  async function totals() {
    const [now, budgets] = await Promise.all([report, by === "team" ? loadingBudgets.catch(() => []) : []]);
    const marked = column(title, (row) => [
      first.cell(row),
      " ",
      budgetBadge(budgets.find(({ team }) => team === row.key)),
      row.dearerThanAsSent && link(fixes(row), badge("cost more than as sent", "poor")),
    ]);
    const columns = [marked, calls, ...TOTALS_COLUMNS.slice(1)];
    return [await inParts(now.items, ROWS, (rows) => table(columns, rows)), partialNote(now)];
  }
  async function groupings() {
    const { tagNames = [] } = await report.catch(() => ({}));
    const all = [...offered, ...(filters.tag ? [] : tagNames.map((tag) => TAG + tag))];
    return choices(
      "Group",
      all.map((group) => [groupOf(group).title, { group }, group === by]),
    );
  }
  const sections = [
    section("Where the money went", h("div.quiet", deferred(groupings)), deferred(totals)),
    section(
      "What changed",
      deferred(async () => {
        const [now, old] = await Promise.all([report, topUsage(by, { ...filters, ...before(filters) })]);
        return comparison(old, now, first, fixes, filters.until >= today(caller));
      }),
    ),
  ];
  // Whoever opens one day most likely wants to know why it differs.
  return length(filters) === 1 ? sections.reverse() : sections;
}

function comparison(old, now, first, fixes, endsToday) {
  if (old.total.requests === 0) return note(`There were no calls ${inWords(old)} to compare with.`);
  if (old.total.costUsd === null || now.total.costUsd === null)
    return note("The cost of one of the two periods is unknown.");
  const columns = [
    column(first.title, ({ row }) => first.cell(row)),
    column("Main reason", ({ row, reason, detail }) => [
      reason === CACHING_SAVED_LESS ? link(fixes(row), reason) : reason,
      detail && h("small", detail),
    ]),
    figures("Before", (change) => dollars(change.before)),
    figures("Now", (change) => dollars(change.after)),
    figures("Change", (change) => h("b", dollarChange(change.after - change.before))),
  ];
  return inParts(changes(old, now), CHANGES, (rows) => [
    h(
      "p",
      `Spending was ${changeInWords(old.total.costUsd, now.total.costUsd)} ${inWords(old)}.`,
      endsToday && " Today is not over yet.",
    ),
    rows.length > 0 && table(columns, rows),
  ]);
}
