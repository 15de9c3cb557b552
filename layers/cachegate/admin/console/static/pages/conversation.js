// A conversation's totals, the turns that missed or failed, and all its calls drawn to one scale.

import { ApiError, get, getAll } from "../api.js";
import { callTable, hasFailed } from "../call-list.js";
import { deferred, h, inParts, note, section } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { totalsTiles } from "../totals.js";

const [MISSES, ROWS, PAGE] = [5, 50, 200];
const MAX_TURNS = 5000;

export default async function conversation({ id }) {
  if (!id) throw new ApiError(400, "The link names no conversation.");
  const totals = await get(["conversations", id]);
  return {
    title: `Conversation ${id}`,
    content: [
      h("p", `From ${moment(totals.firstTime)} to ${moment(totals.lastTime)} UTC.`),
      totalsTiles(totals),
      totals.truncated && note("The conversation is so long that these totals cover only its newest calls."),
      deferred(() => turns(id, totals.requests <= MAX_TURNS)),
    ],
  };
}

async function turns(id, isWhole) {
  const { items } = await (isWhole ? getAll : get)(["requests"], { conversation: id, limit: PAGE });
  const calls = items.map((call, index) => ({ ...call, turn: isWhole && items.length - index }));
  const missed = calls.filter((call) => hasFailed(call) || ["miss", "partial"].includes(call.outcome));
  missed.sort((a, b) => b.lostUsd - a.lostUsd);
  return [
    !isWhole && note(`With over ${count(MAX_TURNS)} turns, only the newest ${count(PAGE)} are looked at below.`),
    section(
      "Misses, costliest first",
      h(
        "p",
        `${count(missed.length)} of ${plural(calls.length, "turn")} missed the cache, in part or whole, or failed.`,
      ),
      missed.length > 0 && (await inParts(missed, MISSES, callTable)),
    ),
    section("All turns, newest first", await inParts(calls, ROWS, callTable)),
  ];
}
