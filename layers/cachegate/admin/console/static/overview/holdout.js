// The saving as Bedrock's own counts show it: planned conversations against those that were served as sent.

import { get } from "../api.js";
import { caveats, column, deferred, figures, h, note, section, table } from "../dom.js";
import { NONE, count, dollars, percent } from "../format.js";
import { hitRate } from "../totals.js";

const COLUMNS = [
  column("Served", (arm) => arm.name),
  figures("Conversations", (arm) => count(arm.conversations)),
  figures("Calls", (arm) => count(arm.requests)),
  figures("Spent", (arm) => dollars(arm.costUsd)),
  figures("Hit rate", (arm) => (arm.requests > 0 ? hitRate(arm) : NONE)),
];

export function holdoutSection({ team, since, until }) {
  return section(
    "Holdout",
    deferred(async () => {
      const report = await get(["holdout"], { team, since, until });
      if (report.percent === 0 && report.holdout.requests === 0) {
        return note(
          "To measure Cachegate's saving rather than estimate it, an operator can serve some conversations as sent: ",
          h("code", `cachegate teams set ${team} --holdout 10`),
        );
      }
      return [
        h("p", finding(report)),
        table(COLUMNS, [
          { name: "By Cachegate's plan", ...report.planned },
          { name: "As sent", ...report.holdout },
        ]),
        caveats(report.caveats),
      ];
    }),
  );
}

function finding({ saving, savedUsd }) {
  if (saving === null) return "There are too few conversations to compare yet.";
  const { estimate, low, high } = saving;
  const difference = `${percent(Math.abs(estimate))} ${estimate < 0 ? "more" : "less"}`;
  return [
    h("b", `Planned conversations cost ${difference} than those served as sent,`),
    " by Bedrock's own counts and allowing for their length. The 95% interval of the saving is ",
    `${percent(low)} to ${percent(high)}, or ${dollars(savedUsd.low)} to ${dollars(savedUsd.high)}`,
    low <= 0 && high >= 0 ? ", so the difference may be chance." : ".",
  ];
}
