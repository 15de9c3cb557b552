// The team's stored prompts and tool sets.

import { address } from "../address.js";
import { getAll } from "../api.js";
import { badge, column, empty, figures, h, link, section, table } from "../dom.js";
import { NONE, moment } from "../format.js";

export default async function prompts({ team }) {
  const [prompts, toolSets] = await Promise.all([getAll(["prompts"]), getAll(["tool-sets"])]);
  const name = (page) => column("Name", (row) => link(address(page, { name: row.name }), row.name));
  const latest = [
    figures("Latest version", (row) => row.latest),
    figures("Changed (UTC)", (row) => moment(row.updated)),
  ];
  return {
    title: `Prompts of ${team}`,
    content: [
      prompts.items.length === 0
        ? empty(
            "No stored prompts",
            "Publish one with ",
            h("code", "cachegate prompts push"),
            " to get versions, labels and figures for each version.",
          )
        : table([name("prompt"), column("Labels", labels), ...latest], prompts.items),
      toolSets.items.length > 0 && section("Tool sets", table([name("tool-set"), ...latest], toolSets.items)),
    ],
  };
}

function labels(prompt) {
  const badges = [
    ...Object.entries(prompt.labels).map(([label, version]) => badge(`${label}: version ${version}`, "good")),
    ...Object.entries(prompt.canaries).map(([label, { version, percent }]) =>
      badge(`${percent}% of ${label}: version ${version}`, "fair"),
    ),
  ];
  return badges.length > 0 ? badges : NONE;
}
