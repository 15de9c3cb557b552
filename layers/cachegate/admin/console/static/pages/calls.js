// The team's calls, newest first, and the search for one.

import { address, go } from "../address.js";
import { get } from "../api.js";
import { callTable } from "../call-list.js";
import { chip, choices, form } from "../controls.js";
import { deferred, empty, fill, h, paged } from "../dom.js";
import { inWords } from "../period.js";

const OUTCOMES = { Hits: "hit", Partial: "partial", Misses: "miss", Uncacheable: "uncacheable" };
const MAX_SEARCH_PAGES = 10;
const MAX_ID_LENGTH = 256;

export default function calls(query) {
  const { outcome, failed, workload, cause, key, model, tag, since, until } = query;
  const load = (cursor) =>
    get(["requests"], { outcome, failed, workload, cause, key, model, tag, since, until, cursor });
  function draw(found, mayBeMore) {
    if (found.length > 0) return callTable(found);
    return mayBeMore
      ? empty("None among the latest calls", "Show more to search further back.")
      : empty(`No such calls ${inWords(query)}`, "Single calls are kept for 14 days, and totals for longer.");
  }

  const any = { outcome: null, failed: null };
  const toolbar = h(
    "div.toolbar",
    choices("Outcome", [
      ["All", any, !outcome && !failed],
      ...Object.entries(OUTCOMES).map(([text, value]) => [text, { ...any, outcome: value }, value === outcome]),
      ["Failed", { ...any, failed: true }, Boolean(failed)],
    ]),
    chip("Cause", "cause", cause),
    chip("Key", "key", key),
    chip("Model", "model", model),
    searchBox(),
  );
  return { title: `Calls of ${query.team}`, content: [toolbar, deferred(() => paged(load, draw))] };
}

function searchBox() {
  const id = h("input", { placeholder: "Any id", "aria-label": "Id", required: true, maxlength: MAX_ID_LENGTH });
  const status = h("p.search-status", { role: "status" });
  async function search() {
    fill(status, "Searching…");
    fill(status, await open(id.value.trim()).catch((error) => error.message));
  }
  return [form("form.field", search, id, h("button", "Find")), status];
}

/** Goes to the conversation or the call that has this id, or returns why not. */
async function open(id) {
  const { items } = id ? await get(["requests"], { conversation: id, limit: 1 }) : { items: [] };
  if (items.length > 0) return go(address("conversation", { id }));
  let page = {};
  for (let pages = 0; id && page.next !== null && pages < MAX_SEARCH_PAGES; pages++) {
    page = await get(["requests"], { id, cursor: page.next, limit: 1 });
    if (page.items.length > 0) return go(address("call", { id: page.items[0].id }));
  }
  return page.next
    ? "None of the latest calls has that id. The reply's header x-cachegate-request-id finds a call of any age."
    : "Nothing in the last 14 days has that id. Give a reply's id, its header x-cachegate-request-id, " +
        "Bedrock's request id, a trace id or a conversation's id.";
}
