// A table of calls, for the list of calls and for a conversation.

import { address } from "./address.js";
import { badge, column, figures, h, link, table } from "./dom.js";
import { UNKNOWN, callDollars, count, moment } from "./format.js";
import { barLegend, promptBar, promptTokens } from "./prompt-bar.js";

const TONES = { hit: "good", partial: "fair", miss: "poor" };

export const hasFailed = (call) => call.error !== null || call.status >= 400;

function outcome(call) {
  if (hasFailed(call)) return [badge(`failed: ${call.status}`, "poor"), h("small", call.failure)];
  return [badge(call.outcome ?? UNKNOWN, TONES[call.outcome]), " ", call.cause && h("span.cause", call.cause)];
}

/** A conversation's calls have a `turn`, which is shown in place of the workload. */
export function callTable(calls) {
  const longest = Math.max(...calls.map(promptTokens));
  return [
    barLegend(),
    table(
      [
        calls[0].turn && column("Turn", (call) => `Turn ${count(call.turn)}`),
        column("Time (UTC)", (call) => h("span.time", link(address("call", { id: call.id }), moment(call.time)))),
        !calls[0].turn && column("Workload", (call) => call.workload),
        column("Outcome", outcome),
        { title: "Prompt", cell: (call) => promptBar(call, longest), tag: "td.drawing" },
        figures("Tokens", (call) => count(call.usage && promptTokens(call))),
        figures("Cost", (call) => callDollars(call.costUsd)),
        figures("Saved", (call) => callDollars(call.savedUsd)),
      ].filter(Boolean),
      calls,
    ),
  ];
}
