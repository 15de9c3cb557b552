// Spending and the hit rate over time: by the hour for one day, by the month for a long period, and otherwise by day.

import { addressWith } from "../address.js";
import { usage } from "../api.js";
import { columnChart, dollarAxis } from "../chart.js";
import { column, deferred, h, link, note, section, table } from "../dom.js";
import * as format from "../format.js";
import { days, length } from "../period.js";
import { HIT_RATE_TARGET, TOTALS_COLUMNS, hitRate, planned } from "../totals.js";

const MAX_DAILY_COLUMNS = 92;

const INTERVALS = {
  hour: {
    keys: ({ since }) => Array.from({ length: 24 }, (_, hour) => `${since}T${String(hour).padStart(2, "0")}`),
    label: (key) => `${key.slice(11, 13)}:00`,
  },
  day: { keys: days, label: format.day, href: (key) => addressWith({ since: key, until: key }) },
  month: { keys: (period) => [...new Set(days(period).map((day) => day.slice(0, 7)))], label: format.month },
};

export function intervalOf(period) {
  if (length(period) === 1 && !period.tag) return "hour"; // Tags are totalled only by day.
  return length(period) > MAX_DAILY_COLUMNS ? "month" : "day";
}

/** `report` is by day or by month. Hours are asked for apart, because they are not kept as long. */
export function timelineSection(report, filters) {
  const interval = intervalOf(filters);
  async function hours() {
    const hourly = await usage("hour", filters);
    const missing = report.total.requests - hourly.total.requests;
    return [
      missing > 0 &&
        note(`The hour of ${format.plural(missing, "call")} is unknown: hourly totals are kept only for recent days.`),
      hourly.items.length > 0 && timeline("hour", hourly, filters),
    ];
  }
  return section(`By ${interval} (UTC)`, interval === "hour" ? deferred(hours) : timeline(interval, report, filters));
}

function timeline(interval, { items: rows, hitRateWithoutHoldout }, period) {
  const { keys, label, href } = INTERVALS[interval];
  const byKey = new Map(rows.map((row) => [row[interval], row]));
  const columns = (describe, parts) =>
    keys(period).map((key) => {
      const row = byKey.get(key);
      return {
        label: label(key),
        href: href?.(key),
        title: `${label(key)}: ${row ? describe(row) : "no calls"}`,
        parts: row ? parts(row) : [],
      };
    });
  const spending = columnChart({
    title: "Spending",
    keys: [
      ["spent", "Spent"],
      ["saved", "Saved by caching"],
    ],
    axis: dollarAxis,
    columns: columns(
      (row) => `${format.dollars(row.costUsd)} spent, ${format.dollars(row.savedUsd)} saved`,
      (row) =>
        row.costUsd === null
          ? null
          : [
              ["spent", row.costUsd],
              ["saved", Math.max(0, row.savedUsd)],
            ],
    ),
  });
  const rate = columnChart({
    title: hitRateWithoutHoldout === null ? "Hit rate" : "Hit rate, without the holdout",
    keys: [
      ["read", "Meets the target"],
      ["below", "Below it"],
      ["line", `${100 * HIT_RATE_TARGET}%`],
    ],
    axis: (value) => `${100 * value}%`,
    top: 1,
    line: HIT_RATE_TARGET,
    columns: columns(
      (row) => hitRate(planned(row)),
      (row) => {
        const rate = planned(row).hitRate ?? 0;
        return row.inputTokens === null ? null : [[rate < HIT_RATE_TARGET ? "below" : "read", rate]];
      },
    ),
  });
  const name = (row) => (href ? link(href(row[interval]), label(row[interval])) : label(row[interval]));
  return [
    h("div.charts", spending, rate),
    h(
      "details",
      h("summary", href ? "Show the figures, or choose a day to see why it cost what it did" : "Show the figures"),
      table([column("When", name), ...TOTALS_COLUMNS], rows),
    ),
  ];
}
