// Reads the management API. The key stays in this tab's session storage, and leaves it only in a header.

const BASE = new URL("../v1/", import.meta.url);
const KEY_ITEM = "cachegate-key";
const TIMEOUT_MS = 35_000; // API Gateway gives up after 29 seconds.

export const NO_ANSWER = "The gateway did not answer.";

export const session = Object.assign(new EventTarget(), {
  isOpen: () => sessionStorage.getItem(KEY_ITEM) !== null,
  open: (key) => sessionStorage.setItem(KEY_ITEM, key),
  close(reason) {
    if (!this.isOpen()) return;
    sessionStorage.removeItem(KEY_ITEM);
    this.dispatchEvent(new CustomEvent("close", { detail: reason }));
  },
});

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** `path` is a list of segments. Parameters with no value are left out. */
export async function get(path, parameters = {}) {
  // A browser takes these for folders, even if they are escaped, and would ask for another route.
  if (path.some((segment) => [".", ".."].includes(segment)))
    throw new ApiError(404, "A name that is only one or two dots cannot be looked up.");
  const url = new URL(path.map(encodeURIComponent).join("/"), BASE);
  url.search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}` };
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new ApiError(0, NO_ANSWER);
  });
  const body = await response.json().catch(() => {
    const reply = `The reply (status ${response.status}) did not come from Cachegate.`;
    throw new ApiError(0, `${reply} A proxy or a sign-in page may be in the way.`);
  });
  if (response.ok) return body;

  // Cachegate's errors have `detail`, and API Gateway's have `message`.
  const message = body.detail ?? body.message ?? `The gateway answered with status ${response.status}.`;
  if (body.detail && (response.status === 401 || (response.status === 403 && path[0] === "caller")))
    session.close(message);
  throw new ApiError(response.status, message);
}

/** The first page's fields, with the items of every page. */
export async function getAll(path, parameters = {}) {
  const all = await get(path, parameters);
  while (all.next) {
    const page = await get(path, { ...parameters, cursor: all.next });
    all.items.push(...page.items);
    all.next = page.next;
  }
  return all;
}

export const usage = (by, filters) => getAll(["usage"], { by, ...filters });

/** Only the first page, which has the groups that cost or lost most. Each further page would run the query again. */
export const topUsage = (by, filters) => get(["usage"], { by, ...filters });

/** Whether the key may see calls and prompts of `team`. Of other teams, `observe` sees only totals. */
export function seesDetails(caller, team = caller.team) {
  return team === caller.team && caller.scopes.some((scope) => scope === "read" || scope === "manage");
}
