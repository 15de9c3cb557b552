// What prompts and tool sets share: a history, and the difference between two versions.

import { get } from "./api.js";
import { select } from "./controls.js";
import { difference } from "./diff.js";
import { column, deferred, h, paged, section, table } from "./dom.js";
import { NONE, moment } from "./format.js";

export const versionNumbers = (stored) => Array.from({ length: stored.latest }, (_, index) => stored.latest - index);

/** `stored` is the API's answer for the prompt or tool set at `path`, which has the first page of its history. */
export function historySection(path, stored) {
  async function load(cursor) {
    const { history, next } = cursor ? await get(path, { cursor }) : stored;
    return { items: history, next };
  }
  const columns = [
    column("Time (UTC)", (change) => h("span.time", moment(change.time))),
    column("Change", changeInWords),
    column("By", (change) => change.keyNote ?? h("code", change.by)),
    column("Note", (change) => [change.note ?? (!change.source && NONE), change.source && h("small", change.source)]),
  ];
  return section(
    "History",
    deferred(() => paged(load, (changes) => table(columns, changes))),
  );
}

/** What a version is now, each as `[text, tone]`. Those that get calls have a tone. */
export function rolesOf({ labels = {}, canaries = {}, retired = [], purged }, version) {
  return [
    ...Object.entries(labels).map(([label, target]) => target === version && [label, "good"]),
    ...Object.entries(canaries).map(
      ([label, canary]) => canary.version === version && [`canary: ${canary.percent}% of ${label}`, "fair"],
    ),
    purged.includes(version) ? ["purged"] : retired.includes(version) && ["retired"],
  ].filter(Boolean);
}

/** Compares the versions `from` and `to` of the query. Version 0 is empty. */
export function diffSection(path, stored, query) {
  const { from, to } = versionsToCompare(stored, query);
  const name = (number) => [`version ${number}`, ...rolesOf(stored, number).map(([text]) => text)].join(", ");
  const options = versionNumbers(stored).map((number) => [number, name(number)]);
  const linesOf = async (version) => (version === 0 ? [] : (await get([...path, "versions", version, "text"])).lines);
  return section(
    "Difference",
    h(
      "div.toolbar",
      select("From", "from", [...options, [0, "nothing"]], from, { to }),
      select("To", "to", options, to),
    ),
    deferred(async () => difference(...(await Promise.all([from, to].map(linesOf))))),
  );
}

/** By default, what callers get now against what they may get next: a label against its canary, or the latest. */
function versionsToCompare(stored, query) {
  const { labels = {}, canaries = {} } = stored;
  const label = [canaries.prod && "prod", ...Object.keys(canaries), "prod", ...Object.keys(labels)].find((each) =>
    Object.hasOwn(labels, each),
  );
  const readable = versionNumbers(stored).filter((number) => !stored.purged.includes(number));
  const to = Number(query.to ?? canaries[label]?.version ?? readable[0] ?? stored.latest);
  const base = label && labels[label] !== to ? labels[label] : readable.find((number) => number < to);
  return { from: Number(query.from ?? base ?? 0), to };
}

function changeInWords({ action, version, label, previous, canary, endedCanary }) {
  const moved = previous ? `Moved ${label} from version ${previous} to` : `Put ${label} on`;
  const words = {
    publish: "Published",
    label: previous === version ? `Kept ${label} on` : moved,
    unlabel: `Removed ${label} from`,
    retire: "Retired",
    purge: "Purged",
  };
  return [
    `${words[action] ?? action} version ${version}`,
    canary && `, with ${canary.percent}% to version ${canary.version}`,
    endedCanary && `, ending the canary of version ${endedCanary}`,
  ];
}
