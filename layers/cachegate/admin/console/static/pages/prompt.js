// A stored prompt: its versions' figures side by side, their difference, and its history.

import { ApiError, get, usage } from "../api.js";
import { comparisonSection } from "../comparison.js";
import { badge, column, deferred, figures, h, inParts, note, section, table } from "../dom.js";
import { NONE, callDollars, count, dollars, milliseconds, score } from "../format.js";
import { inWords } from "../period.js";
import { hitRate } from "../totals.js";
import { diffSection, historySection, rolesOf, versionNumbers } from "../versions.js";

const ROWS = 10;

export default async function prompt(query) {
  if (!query.name) throw new ApiError(400, "The link names no prompt.");
  const [path, { team, since, until }] = [["prompts", query.name], query];
  const stored = await get(path);
  return {
    title: `Prompt ${stored.name}`,
    content: [
      Object.keys(stored.canaries).map((label) => comparisonSection(path, label)),
      section(
        "Versions",
        deferred(() => versions(stored, { team, since, until, prompt: stored.name })),
      ),
      diffSection(path, stored, query),
      historySection(path, stored),
    ],
  };
}

async function versions(stored, filters) {
  const { items } = await usage("prompt-version", filters);
  const totals = new Map(items.map((row) => [row.version, row]));
  const scoreNames = [...new Set(items.flatMap((row) => Object.keys(row.scores)))].sort();
  const ifCalled = (title, cell) =>
    figures(title, (version) => (totals.has(version) ? cell(totals.get(version)) : NONE));
  const columns = [
    column("Version", (version) => [
      h("b", `Version ${version}`),
      " ",
      rolesOf(stored, version).map((role) => badge(...role)),
    ]),
    figures("Calls", (version) => count(totals.get(version)?.requests ?? 0)),
    ifCalled("Failed", (row) => count(row.errors)),
    ifCalled("Hit rate", hitRate),
    ifCalled("Cost a call", (row) => callDollars(row.costRequests > 0 ? row.costUsd / row.costRequests : null)),
    ifCalled("Spent", (row) => dollars(row.costUsd)),
    ifCalled("Saved", (row) => dollars(row.savedUsd)),
    ifCalled("First byte", (row) => milliseconds(row.firstByteMs)),
    ...scoreNames.map((name) =>
      ifCalled(`Score ${name}`, ({ scores }) => (Object.hasOwn(scores, name) ? score(scores[name].mean) : NONE)),
    ),
  ];
  const isLive = (version) => rolesOf(stored, version).some(([, tone]) => tone);
  const numbers = versionNumbers(stored).sort((a, b) => isLive(b) - isLive(a));
  return [
    note(`Totals ${inWords(filters)}. Versions may have run on different days, so these are no fair comparison.`),
    await inParts(numbers, ROWS, (shown) => table(columns, shown)),
  ];
}
