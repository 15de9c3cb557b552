// Totals, as every page shows them.

import { figures, note, tiles } from "./dom.js";
import { NONE, count, dollars, percent, plural } from "./format.js";

export const HIT_RATE_TARGET = 0.8;
const MAX_CALLERS = 4;

/** A group whose calls were all refused has no rate, which is not the same as an unknown one. */
export const hitRate = (totals) =>
  totals.hitRate === null && totals.inputTokens !== null ? NONE : percent(totals.hitRate);

/** A row without its holdout, whose calls go uncached on purpose. */
export const planned = (row) => ({ ...row, ...row.withoutHoldout });

/** What the calls would have cost with no caching. */
export const uncachedCost = (totals) => (totals.costUsd === null ? null : totals.costUsd + totals.savedUsd);

export const TOTALS_COLUMNS = [
  figures("Calls", (row) => count(row.requests)),
  figures("Spent", (row) => dollars(row.costUsd)),
  figures("Saved", (row) => dollars(row.savedUsd)),
  figures("By Cachegate (est.)", (row) => dollars(row.savedVsAsSentUsd)),
  figures("Wasted (est.)", (row) => dollars(row.wastedUsd)),
  figures("Lost to misses", (row) => dollars(row.lostUsd)),
  figures("Hit rate", hitRate),
];

/** A holdout lowers the hit rate on purpose, so the target applies to the rate without it. */
function againstTarget(rate, withoutHoldout) {
  const target = `${100 * HIT_RATE_TARGET}%`;
  if (rate === null) return `The target is ${target}`;
  const meets = (withoutHoldout ?? rate) >= HIT_RATE_TARGET;
  if (withoutHoldout === null) return `${meets ? "Meets" : "Below"} the target of ${target}`;
  return `${percent(withoutHoldout)} without the holdout, which ${meets ? "meets" : "is below"} the target of ${target}`;
}

export function totalsTiles(totals, hitRateWithoutHoldout = null) {
  const failed = totals.errors > 0 ? `, of which ${count(totals.errors)} failed` : "";
  return [
    tiles(
      ["Spent", dollars(totals.costUsd), plural(totals.requests, "call") + failed],
      ["Saved by caching", dollars(totals.savedUsd), "Against no caching, net of writes"],
      ["Saved by Cachegate", dollars(totals.savedVsAsSentUsd), "Estimate, against calls as sent"],
      ["Wasted on writes", dollars(totals.wastedUsd), "Estimate, for writes that were not read"],
      ["Hit rate", hitRate(totals), againstTarget(totals.hitRate, hitRateWithoutHoldout)],
    ),
    omissions(totals),
  ];
}

/** The API puts a team's rarely seen workloads under one name when they are too many to read apart. */
export const isOneWorkload = (row) => row.workload !== "(infrequent workloads)";

/** Who is behind a workload's row. A key with no note goes by its id. */
export function callersOf({ keyIds = [], keyNotes = [], models = [] }) {
  const ids = keyNotes.length < keyIds.length ? keyIds.map((id) => `key ${id}`) : [];
  const callers = [...keyNotes, ...ids];
  const more = callers.length > MAX_CALLERS ? [`${count(callers.length - MAX_CALLERS)} more`] : [];
  return [...callers.slice(0, MAX_CALLERS), ...more, ...models];
}

/** Says what a report's rows leave out, if anything. */
export function partialNote({ partial, next, items }) {
  return [
    partial &&
      note(
        "This period has too many infrequent workloads to tell apart, ",
        "so a workload's figures may lack some of its calls. Choose a shorter period.",
      ),
    next && note(`Only the top ${count(items.length)} are listed. Choose a team or a shorter period to see the rest.`),
  ];
}

function omissions(totals) {
  const sentences = [
    [totals.unknownCostRequests, "Dollars leave out", "of unknown cost"],
    [totals.feeLeftOutRequests, "The cost of", "leaves out a fee, such as a guardrail's"],
    [totals.unknownUsageRequests, "The hit rate leaves out", "for which Bedrock reported no usage"],
    [totals.unknownAsSentRequests, "Cachegate's own saving leaves out", "recorded with no estimate"],
    [totals.unknownWastedRequests, "The waste leaves out", "recorded with no estimate"],
    [totals.uncertainRequests + totals.incompleteRequests, "The counts are uncertain or incomplete for", "here"],
  ].filter(([calls]) => calls > 0);
  return (
    sentences.length > 0 && note(sentences.map(([calls, start, end]) => `${start} ${plural(calls, "call")} ${end}. `))
  );
}
