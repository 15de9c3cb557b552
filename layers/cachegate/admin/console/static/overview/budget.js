// This month's charges against each budget, whichever period is chosen, and the day on which it will run out.

import { addressWith } from "../address.js";
import { get, usage } from "../api.js";
import { columnChart, dollarAxis } from "../chart.js";
import { badge, column, deferred, figures, h, link, note, notice, section, table } from "../dom.js";
import * as format from "../format.js";
import { DAY_MS, addDays, days, thisMonth, today } from "../period.js";

const RECENT_DAYS = 7;

/** The budgets of one team, or of all with null. Each gains its team's `charges` by day, and a forecast. */
export async function loadBudgets(team, caller) {
  const budgets = team ? [await get(["budget"], { team })] : (await get(["budgets"])).items;
  if (budgets.every(({ budgetUsd }) => budgetUsd === null)) return budgets;
  const [until, recent] = [today(caller), addDays(today(caller), 1 - RECENT_DAYS)];
  const { items } = await usage("team,day", { team, since: [thisMonth(until).since, recent].sort()[0], until });
  return budgets.map((budget) => {
    const charges = items.filter((row) => row.team === budget.team && row.chargedUsd > 0);
    const lately = charges.filter((row) => row.day >= recent);
    return { ...budget, charges, ...forecast(budget, lately, Date.parse(caller.time)) };
  });
}

/** At the rate of the recent days, counted from the first that had a charge, so that a new service is not diluted. */
function forecast({ month, budgetUsd, spentUsd }, charges, now) {
  if (budgetUsd === null) return {};
  if (spentUsd >= budgetUsd) return { isUsedUp: true };
  if (charges.length === 0) return {};
  const elapsed = Math.max(DAY_MS, now - Date.parse(charges[0].day));
  const perMs = charges.reduce((sum, row) => sum + row.chargedUsd, 0) / elapsed;
  const byMonthEnd = spentUsd + perMs * (Date.parse(monthDays(month).at(-1)) + DAY_MS - now);
  return byMonthEnd > budgetUsd ? { runsOut: now + (budgetUsd - spentUsd) / perMs } : { byMonthEnd };
}

function outlook({ isUsedUp, runsOut, byMonthEnd }) {
  if (isUsedUp) return "It is used up, so calls are refused until the month ends or it is raised.";
  if (runsOut) return `At the last week's rate it will run out on ${format.day(runsOut)}.`;
  return byMonthEnd && `At the last week's rate the month will end at about ${format.dollars(byMonthEnd)}.`;
}

export function budgetBadge({ isUsedUp, runsOut } = {}) {
  if (isUsedUp) return badge("budget used up", "poor");
  return runsOut && badge(`budget runs out ${format.day(runsOut)}`, "fair");
}

export const budgetNotices = (budgets) => budgets.map((budget) => [teamNotice(budget), keysNotice(budget)]);

function teamNotice(budget) {
  return (
    (budget.isUsedUp || budget.runsOut) &&
    notice(
      budget.isUsedUp ? "poor" : "fair",
      link(addressWith({ team: budget.team, workload: null, tag: null }), budget.team),
      ` has spent ${format.dollars(budget.spentUsd)} of its budget of ${format.dollars(budget.budgetUsd)}. `,
      h("b", outlook(budget)),
    )
  );
}

function keysNotice({ team, keys }) {
  const names = keys.filter((key) => key.spentUsd >= key.budgetUsd).map(keyName);
  const refused = `These keys of ${team} have used up their own budgets, so their calls are refused: `;
  return names.length > 0 && notice("poor", refused, h("b", names.join(", ")));
}

const keyName = (key) => key.keyNote ?? key.keyId;

/** `loading` is the promise of `loadBudgets` for one team. */
export function budgetSection(loading, caller) {
  return section(
    "Budget and limits",
    deferred(async () => {
      const [budget] = await loading;
      const { month, budgetUsd, spentUsd, isUsedUp } = budget;
      const charged = `${format.dollars(spentUsd)} has been charged in ${format.month(month)}`;
      if (budgetUsd === null) return [note(`${charged}. The team has no budget.`), otherLimits(budget)];
      const left = !isUsedUp && `${format.dollars(budgetUsd - spentUsd)} is left. `;
      return [
        h("p", `${charged}, of a budget of ${format.dollars(budgetUsd)}. `, left, h("b", outlook(budget))),
        chart(budget, today(caller)),
        otherLimits(budget),
      ];
    }),
  );
}

function otherLimits({ requestsPerMinute, concurrency, keys }) {
  const columns = [
    column("Key with its own budget", keyName),
    figures("Budget", (key) => format.dollars(key.budgetUsd)),
    figures("Charged", (key) => format.dollars(key.spentUsd)),
    figures("Left", (key) => format.dollars(Math.max(0, key.budgetUsd - key.spentUsd))),
  ];
  return [
    requestsPerMinute && h("p", `The team may make ${format.plural(requestsPerMinute, "call")} a minute.`),
    concurrency && h("p", `The team may have ${format.plural(concurrency, "call")} under way at once.`),
    keys.length > 0 && table(columns, keys),
  ];
}

function monthDays(month) {
  const since = `${month}-01`;
  return days({ since, until: addDays(since, 30) }).filter((day) => day.startsWith(month));
}

function chart({ month, charges, budgetUsd }, now) {
  const byDay = new Map(charges.map((row) => [row.day, row.chargedUsd]));
  let sum = 0;
  const columns = monthDays(month).map((day) => {
    sum += byDay.get(day) ?? 0;
    const label = format.day(day);
    return day > now
      ? { label, parts: [] }
      : { label, title: `${label}: ${format.dollars(sum)} so far`, parts: [["spent", sum]] };
  });
  const keys = [
    ["spent", "Charged so far"],
    ["line", "Budget"],
  ];
  return columnChart({ title: "Through the month", keys, axis: dollarAxis, line: budgetUsd, columns });
}
