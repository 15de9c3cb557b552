// A canary beside its label, over the days that both ran, as `cachegate prompts compare` gives it.

import { get } from "./api.js";
import { badge, caveats, column, deferred, figures, h, section, summary, table } from "./dom.js";
import { NONE, callDollars, day, milliseconds, percent, plural, score } from "./format.js";

const UNITS = { usd: callDollars, share: percent, ms: milliseconds, score };
const VERDICTS = {
  worse: { text: "worse", tone: "poor", headline: "The canary is worse" },
  better: { text: "better", tone: "good" },
  "no-worse": { text: "no worse", tone: "plain", headline: "The canary is no worse" },
  "too-few": { text: "too few calls", tone: "plain", headline: "There are too few calls to judge the canary" },
};

export function comparisonSection(path, label) {
  return section(
    `Canary of ${label}`,
    deferred(async () => {
      const report = await get([...path, "comparison"], { label });
      return [finding(report), table(columns(report), report.measures), caveats(report.caveats)];
    }),
  );
}

function finding({ verdict, measures, days, current, canary, label }) {
  const worse = measures.filter((measure) => measure.verdict === "worse").map(titleOf);
  const side = ({ version, requests }) => `${plural(requests, "call")} of version ${version}`;
  const span = [...new Set([days[0], days.at(-1)])].map(day).join(" to ");
  return summary(
    { worse: "poor", "no-worse": "good" }[verdict],
    `${VERDICTS[verdict].headline}${worse.length > 0 ? ` on ${worse.map((title) => `“${title}”`).join(" and ")}` : ""}.`,
    days.length === 0
      ? `The canary and ${label} have not yet run on the same day.`
      : `This compares ${side(canary)} with ${side(current)}, on the ${plural(days.length, "day")} that both ran (${span}).`,
  );
}

function columns({ label, current, canary }) {
  const value = (side) => (measure) => (measure[side] === null ? NONE : UNITS[measure.unit](measure[side]));
  return [
    column("Measure", titleOf),
    figures(`Version ${current.version} (${label})`, value("current")),
    figures(`Version ${canary.version} (canary)`, value("canary")),
    figures("Difference", difference),
    column("Interval", interval),
    column("Verdict", ({ verdict }) => badge(VERDICTS[verdict].text, VERDICTS[verdict].tone)),
  ];
}

const titleOf = ({ unit, title }) => (unit === "score" ? `Score ${title}` : title);
const signed = (format, amount) => `${amount > 0 ? "+" : ""}${format(amount)}`;
const change = (unit, amount) => signed(UNITS[unit], amount).replace("%", " points");

function difference({ unit, current, canary }) {
  if (current === null || canary === null) return NONE;
  const isRelative = ["usd", "ms"].includes(unit) && current > 0;
  return isRelative ? signed(percent, canary / current - 1) : change(unit, canary - current);
}

function interval({ unit, difference, confidence }) {
  const sure = percent(confidence).replace(".0", "");
  return (
    difference && h("small", `${change(unit, difference.low)} to ${change(unit, difference.high)}, ${sure} confident`)
  );
}
