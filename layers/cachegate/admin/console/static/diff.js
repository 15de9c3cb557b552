// Draws the difference between two lists of lines, with the words that changed marked.

import { empty, h, note } from "./dom.js";
import { plural } from "./format.js";
import "./vendor/jsdiff.min.js";

const CONTEXT_LINES = 3;
const MAX_MS = 3000; // Comparing two long texts that are shuffled could freeze the page.

export function difference(before, after) {
  const deadline = Date.now() + MAX_MS;
  const runs = Diff.diffArrays(before, after, { timeout: MAX_MS });
  if (!runs) return empty("Too different to line up", "To read a version whole, compare it with nothing.");
  const total = (kind) => runs.reduce((sum, run) => sum + (run[kind] ? run.count : 0), 0);
  if (total("added") + total("removed") === 0) return empty("No difference", "These versions have the same text.");

  function draw(run, index) {
    const [previous, next] = [runs[index - 1], runs[index + 1]];
    if (run.removed && next?.added) return replaced(run.value, next.value, deadline);
    if (run.removed) return lines("del", run.value);
    if (run.added) return !previous?.removed && lines("ins", run.value);
    return unchanged(run.value, previous ? CONTEXT_LINES : 0, next ? CONTEXT_LINES : 0);
  }
  return [note(`${plural(total("added"), "line")} added, ${total("removed")} removed.`), h("div.diff", runs.map(draw))];
}

const lines = (tag, contents) => contents.map((content) => h(tag, content));

/** Folds all but the `first` and the `last` lines. */
function unchanged(texts, first, last) {
  const skipped = texts.length - first - last;
  if (skipped <= 1) return lines("div", texts);
  const fold = h("div.skipped", plural(skipped, "unchanged line"));
  return [lines("div", texts.slice(0, first)), fold, lines("div", texts.slice(first + skipped))];
}

function replaced(before, after, deadline) {
  // As many lines on each side were most likely edited one by one, and are easier to read in pairs.
  if (before.length === after.length && before.length > 1)
    return before.map((line, index) => replaced([line], [after[index]], deadline));
  const parts = Diff.diffWordsWithSpace(before.join("\n"), after.join("\n"), { timeout: deadline - Date.now() });
  return [
    lines("del", parts ? marked(parts, "added") : before),
    lines("ins", parts ? marked(parts, "removed") : after),
  ];
}

/** One side's lines, each as a list of texts and marks. The parts of the `otherSide` are left out. */
function marked(parts, otherSide) {
  const side = [[]];
  for (const { value, added, removed } of parts.filter((part) => !part[otherSide])) {
    value.split("\n").forEach((text, index) => {
      if (index > 0) side.push([]);
      side.at(-1).push(text && (added || removed) ? h("mark", text) : text);
    });
  }
  return side;
}
