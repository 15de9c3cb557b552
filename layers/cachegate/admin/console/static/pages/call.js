// One call: what was read, written and uncached, why, and what to do about it.

import { address } from "../address.js";
import { ApiError, get } from "../api.js";
import { hasFailed } from "../call-list.js";
import { column, empty, figures, h, link, note, properties, section, summary, table, tiles } from "../dom.js";
import { callDollars, count, milliseconds, moment, placeInWords, plural, score } from "../format.js";
import { pointsOf, promptFigure, promptTokens } from "../prompt-bar.js";

const HEADLINES = {
  hit: "A hit: all that earlier calls had cached was read.",
  partial: "A partial hit: only some of the prompt was read from the cache.",
  miss: "A miss: nothing was read from the cache.",
  uncacheable: "This call could not have been cached.",
};
const TTLS = { "5m": "5 minutes", "1h": "1 hour" };

export default async function call({ id }) {
  if (!id) throw new ApiError(400, "The link names no call.");
  const call = await get(["requests", id]);
  const estimatedCharge = call.costUsd === null && call.chargedUsd > 0;
  return {
    title: `Call at ${moment(call.time)} UTC`,
    content: [
      outcome(call),
      tiles(
        [
          "Cost",
          callDollars(call.costUsd),
          estimatedCharge
            ? `The budget was charged an estimate of ${callDollars(call.chargedUsd)}`
            : `Input and output${call.feesLeftOut.length > 0 ? ", without the fees named below" : ""}`,
        ],
        ["Saved by caching", callDollars(call.savedUsd), "Against no caching, net of writes"],
        ["Saved by Cachegate", callDollars(call.savedVsAsSentUsd), "Estimate, against the call as sent"],
        [
          "Lost to a miss",
          callDollars(call.lostUsd),
          call.lostTokens > 0 && `Estimate, for ${plural(call.lostTokens, "token")}`,
        ],
      ),
      section("Prompt", prompt(call), points(call)),
      section("Details", details(call)),
    ],
  };
}

function outcome(call) {
  const headline = hasFailed(call)
    ? `The call failed with ${call.error ?? "an error"} (${call.status}).`
    : (HEADLINES[call.outcome] ?? "The outcome is unknown.");
  const tone = call.outcome === "hit" && !hasFailed(call) ? "good" : "neutral";
  return summary(tone, headline, call.failure, call.explanation, call.fix && [h("b", "Fix: "), call.fix]);
}

function prompt(call) {
  if (!call.usage) return empty("The tokens are unknown", "Bedrock reported no usage for this call.");
  return [
    h(
      "p",
      `${plural(promptTokens(call), "token")} went in, and ${count(call.usage.outputTokens)} came out. `,
      "Cachegate keeps none of the text.",
    ),
    promptFigure(call),
    call.usage.uncertain && note("The counts are uncertain: they contradict each other, or their rate was assumed."),
    call.usage.incomplete && note("The counts are incomplete: the reply broke off."),
  ];
}

function points(call) {
  if (!call.points) return note("The call had no cache points.");
  return table(
    [
      column("Cache point", (point) => `Point ${point.number}`),
      column("After", (point) => [h("code", point.place), ` (${placeInWords(point.place)})`]),
      figures("Kept for", (point) => TTLS[point.ttl] ?? point.ttl),
      figures("Tokens before it (est.)", (point) => count(point.offset)),
    ],
    pointsOf(call),
  );
}

function details(call) {
  const { workload, conversation, prompt, version } = call;
  const day = call.time.slice(0, 10);
  const thatDay = (page, query) => address(page, { ...query, since: day, until: day });
  return properties(
    ["Cause", call.cause && [call.cause, call.place && [" at ", h("code", call.place)]]],
    ["Workload", link(thatDay("calls", { workload }), workload)],
    ["Conversation", conversation && link(address("conversation", { id: conversation }), conversation)],
    [
      "Stored prompt",
      prompt && link(thatDay("prompt", { name: prompt, to: version }), version ? `${prompt}@${version}` : prompt),
    ],
    ...Object.entries(call.tags).map(([name, value]) => [
      `Tag ${name}`,
      link(thatDay("calls", { tag: `${name}=${value}` }), value),
    ]),
    ...Object.entries(call.scores).map(([name, value]) => [`Score ${name}`, score(value)]),
    ["Model", call.model],
    ["Upstream", call.upstream],
    ["Failed first", call.failovers.join(", ")],
    [
      "Unknown usage",
      call.unknownAttempts > 0 && `${plural(call.unknownAttempts, "attempt")} may also have been billed`,
    ],
    ["Fees left out", call.feesLeftOut.join(", ")],
    ["Service tier", call.tier !== "default" && call.tier],
    ["Key", call.keyId && link(thatDay("calls", { key: call.keyId }), call.keyId)],
    ["Holdout", call.arm && (call.arm === "holdout" ? "In the holdout, so served as sent" : "Not in the holdout")],
    ["Repairs", call.repairs.join(", ")],
    ["Planning", call.degraded && "Degraded: a part of Cachegate failed, so its memory was not used"],
    ["First byte", milliseconds(call.firstByteMs)],
    ["Waited", call.heldMs > 0 && `${milliseconds(call.heldMs)}, for another call that was writing the same prefix`],
    ["Request id", h("code", call.id)],
    ["Bedrock's id", call.bedrockRequestId && h("code", call.bedrockRequestId)],
    ["Trace id", call.traceId && h("code", call.traceId)],
  );
}
