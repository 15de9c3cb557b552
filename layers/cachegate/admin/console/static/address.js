// All that a page shows is named in the address's fragment, as `#/calls?cause=expired`, so any view can be shared.

export const ALL_TEAMS = "*";

export function currentAddress() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const query = Object.fromEntries([...new URLSearchParams(search)].filter(([, value]) => value));
  return { page: page || "overview", query };
}

/** It keeps the current team and dates, unless `query` has others. Parameters with no value are left out. */
export function address(page, query = {}) {
  const { team, since, until } = currentAddress().query;
  const parameters = Object.entries({ team, since, until, ...query }).filter(([, value]) => value);
  const search = new URLSearchParams(parameters).toString();
  return `#/${page}${search && "?"}${search}`;
}

/** The current address, with some parameters changed. */
export function addressWith(changes) {
  const { page, query } = currentAddress();
  return address(page, { ...query, ...changes });
}

export function go(target) {
  location.hash = target;
}
