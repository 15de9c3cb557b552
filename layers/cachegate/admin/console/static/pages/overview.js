// What a period cost, what was saved, and where the money went.

import { address } from "../address.js";
import { usage } from "../api.js";
import { deferred, empty, failure, h, link, notice, summary } from "../dom.js";
import { dollars, percent } from "../format.js";
import { breakdownSections } from "../overview/breakdown.js";
import { budgetNotices, budgetSection, loadBudgets } from "../overview/budget.js";
import { holdoutSection } from "../overview/holdout.js";
import { intervalOf, timelineSection } from "../overview/timeline.js";
import { filtersOf, inWords, subject } from "../period.js";
import { partialNote, totalsTiles, uncachedCost } from "../totals.js";

const CENT = 0.01;
const MOST_WITHOUT_ESTIMATE = 0.05;

export default function overview(query, caller) {
  const filters = filtersOf(query);
  const isDeleted = caller.deletedTeams.includes(filters.team);
  const isWholeTeam = filters.team !== null && !isDeleted && !filters.workload && !filters.tag;
  const budgets = isDeleted ? Promise.resolve([]) : loadBudgets(filters.team, caller);

  async function load() {
    // These start their own requests, so that none waits for another.
    const breakdown = breakdownSections(query.group, filters, caller, budgets);
    const [budget, holdout] = isWholeTeam ? [budgetSection(budgets, caller), holdoutSection(filters)] : [];
    const report = await usage(intervalOf(filters) === "month" ? "month" : "day", filters);
    if (report.total.requests === 0) return [noCalls(filters), partialNote(report), budget];
    return [
      saving(report.total, filters),
      totalsTiles(report.total, report.hitRateWithoutHoldout),
      partialNote(report),
      timelineSection(report, filters),
      breakdown,
      budget,
      holdout,
    ];
  }
  // A whole team's page has a section that shows any failure.
  const notices = deferred(() => budgets.then(budgetNotices, (error) => !isWholeTeam && failure(error)));
  const deleted =
    isDeleted && notice("fair", `The team ${filters.team} was deleted. These are its totals from before.`);
  return { title: `Overview of ${subject(filters)}`, content: [deleted, h("div.quiet", notices), deferred(load)] };
}

function saving(total, filters) {
  const [period, fixes] = [inWords(filters), address("fixes", { workload: filters.workload, tag: filters.tag })];
  const { savedUsd: saved, savedVsAsSentUsd: own, lostUsd: lost } = total;
  if (saved === null)
    return summary("neutral", `The saving of ${subject(filters)} ${period} is unknown.`, "No call has a known cost.");
  const gain = (amount, about = "") =>
    amount < 0 ? `added ${about}${dollars(-amount)} to the bill` : `saved ${about}${dollars(amount)}`;
  const uncached = uncachedCost(total);
  const comparison =
    `The calls cost ${dollars(total.costUsd)}, against ${dollars(uncached)} with no caching` +
    (saved > 0 ? `: ${percent(saved / uncached)} less. ` : ". ");
  // An estimate that leaves out many calls would understate the period, so the headline then gives the other saving.
  const isEstimated = own !== null && total.unknownAsSentRequests <= MOST_WITHOUT_ESTIMATE * total.costRequests;
  const headline = isEstimated ? `Cachegate ${gain(own, "an estimated ")}` : `Caching ${gain(saved)}`;
  return summary(
    (isEstimated ? own : saved) > 0 ? "good" : "neutral",
    `${headline} for ${subject(filters)} ${period}.`,
    [
      isEstimated && "That is compared with sending the same calls straight to Bedrock. ",
      comparison,
      lost >= CENT && `Misses lost ${dollars(lost)}. `,
      (lost >= CENT || own < 0) && link(fixes, "See what to fix"),
    ],
  );
}

function noCalls(period) {
  return empty(
    `No calls ${inWords(period)}`,
    "Choose another period, or give an application this gateway's address and a key.",
  );
}
