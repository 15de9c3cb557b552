// Why one period cost more or less than another.
//
// Cost is calls × what a call would cost uncached × the share of that which planned calls paid × what a holdout adds.
// The factor that moved most, in the direction that the cost did, is given as the reason.

import { callDollars, count, dollars, percent } from "../format.js";
import { hitRate, planned, uncachedCost } from "../totals.js";

export const CACHING_SAVED_LESS = "Caching saved less";

const growth = (of) => (old, now) => of(now) / of(old);
const paidShare = (row) => row.costUsd / uncachedCost(row);
// A group that was all in the holdout has no planned calls to compare.
const plannedGrowth = (old, now) => growth(paidShare)(planned(old), planned(now)) || 1;
const holdoutShare = (row) => percent(1 - uncachedCost(planned(row)) / uncachedCost(row));

const FACTORS = [
  {
    ratio: growth((row) => row.costRequests),
    words: ["More calls", "Fewer calls"],
    detail: (old, now) => `from ${count(old.costRequests)} to ${count(now.costRequests)}`,
  },
  {
    ratio: growth(uncachedPerCall),
    words: ["Longer calls or costlier models", "Shorter calls or cheaper models"],
    detail: (old, now) =>
      `from ${callDollars(uncachedPerCall(old))} to ${callDollars(uncachedPerCall(now))} a call, before caching`,
  },
  {
    ratio: plannedGrowth,
    words: [CACHING_SAVED_LESS, "Caching saved more"],
    detail: (old, now) => `hit rate from ${hitRate(planned(old))} to ${hitRate(planned(now))}`,
  },
  {
    ratio: (old, now) => growth(paidShare)(old, now) / plannedGrowth(old, now),
    words: ["The holdout cost more", "The holdout cost less"],
    detail: (old, now) => `from ${holdoutShare(old)} to ${holdoutShare(now)} of the traffic`,
  },
];

/** Pairs the rows of two reports, largest change first. A group whose cost is unknown in either is left out. */
export function changes(oldReport, report) {
  const isKnown = (row, { next }) => (row ? row.costUsd !== null : !next); // A missing row may be on a later page.
  const identity = (row) => JSON.stringify([row.team, row.key]);
  const pairs = new Map(oldReport.items.map((old) => [identity(old), { old }]));
  for (const now of report.items) pairs.set(identity(now), { ...pairs.get(identity(now)), now });
  return [...pairs.values()]
    .filter(({ old, now }) => isKnown(old, oldReport) && isKnown(now, report))
    .map(({ old, now }) => ({
      row: now ?? old,
      before: old?.costUsd ?? 0,
      after: now?.costUsd ?? 0,
      ...reason(old, now),
    }))
    .filter(({ before, after }) => before !== after)
    .sort((a, b) => Math.abs(b.after - b.before) - Math.abs(a.after - a.before));
}

export function changeInWords(before, after) {
  const size = before > 0 ? ` (${percent(Math.abs(after / before - 1))})` : "";
  if (after === before) return "the same as";
  return `${dollars(Math.abs(after - before))}${size} ${after > before ? "more" : "less"} than`;
}

function reason(old, now) {
  if (!old?.costUsd) return { reason: "New in this period" };
  if (!now?.costUsd) return { reason: "No billed calls in this period" };
  const rose = now.costUsd > old.costUsd;
  const moved = ({ ratio }) => (rose ? ratio(old, now) : ratio(now, old));
  const { words, detail } = FACTORS.reduce((most, factor) => (moved(factor) > moved(most) ? factor : most));
  return { reason: words[rose ? 0 : 1], detail: detail(old, now) };
}

function uncachedPerCall(row) {
  return uncachedCost(row) / row.costRequests;
}
