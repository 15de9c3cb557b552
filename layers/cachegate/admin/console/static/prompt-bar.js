// A call's prompt as a bar, from its first token to its last, with its cache points and the place where it changed.

import { legend, share } from "./chart.js";
import { h } from "./dom.js";
import { UNKNOWN, count } from "./format.js";

// In this order, because a cache stores prefixes: what is read comes first, and what is written follows it.
const PARTS = [
  ["read", "Read from the cache", "cacheReadInputTokens"],
  ["written", "Written to it", "cacheWriteInputTokens"],
  ["uncached", "Uncached", "inputTokens"],
];
const CROWDED = 0.07; // Points closer than this share of the bar would cover each other on a phone.

export const promptTokens = ({ usage }) => (usage ? PARTS.reduce((sum, [, , field]) => sum + usage[field], 0) : 0);

/** `offset` is the number of tokens before the point, where that was recorded. */
export function pointsOf(call) {
  return call.points
    .split(",")
    .filter(Boolean)
    .map((point, index) => {
      const [place, ttl] = point.split("=");
      return { number: index + 1, place, ttl, offset: call.offsets?.[place] };
    });
}

/** The bar alone. Its full width stands for `scale` tokens, so that several calls can be compared. */
export function promptBar(call, scale = promptTokens(call)) {
  if (!call.usage) return UNKNOWN;
  const total = promptTokens(call);
  const at = (offset) => ({ style: { left: share(offset, total) } });
  const label = PARTS.map(([tone, , field]) => `${count(call.usage[field])} ${tone}`).join(", ");
  return h(
    "div.bar",
    { role: "img", "aria-label": label, title: label, style: { width: share(total, scale) } },
    PARTS.map(([tone, , field]) => h(`i.${tone}`, { style: { width: share(call.usage[field], total) } })),
    placedPoints(call).map(({ offset }) => h("span.point", at(offset))),
    call.offsets?.change !== undefined && h("span.change", at(call.offsets.change)),
  );
}

export function barLegend() {
  return legend(...PARTS, ["point", "Cache point"], ["change", "Where it missed"]);
}

/** The bar at full size, with its points numbered and its tokens counted. */
export function promptFigure(call) {
  const total = promptTokens(call);
  let [level, previous] = [0, -Infinity];
  const pins = placedPoints(call).map(({ number, offset }) => {
    level = offset - previous < CROWDED * total ? level + 1 : 0;
    previous = offset;
    return h(
      "b",
      { style: { marginLeft: share(offset, total), height: `${1.6 + 1.35 * level}rem` } },
      h("span", number),
    );
  });
  const counted = PARTS.map(([tone, text, field]) => [tone, `${text}: ${count(call.usage[field])}`]);
  const change = call.offsets?.change;
  const distance = change > 0 ? `about ${count(change)} tokens in` : "from the start";
  const missed = change !== undefined && ["change", `Missed at ${call.place}, ${distance}`];
  return h(
    "figure.prompt",
    h("div.pins", { "aria-hidden": "true" }, pins),
    promptBar(call),
    h("figcaption", legend(...counted, missed)),
  );
}

const placedPoints = (call) => pointsOf(call).filter(({ offset }) => offset !== undefined);
