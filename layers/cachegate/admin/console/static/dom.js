// The elements that pages are made of. A string always becomes a text node, and is never parsed as HTML.

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";
const nodes = (children) => children.flat(Infinity).filter(isShown);

/** `h("a.button", {href}, "Text")`. The attributes are optional, and children may be nested lists or false. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style")
      Object.assign(element.style, value); // The policy forbids a style attribute.
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

export const link = (href, ...children) => h("a", { href }, children);
export const note = (...children) => h("p.note", children);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const section = (title, ...children) => h("section", { "aria-label": title }, h("h2", title), children);
export const empty = (title, ...children) => h("div.state", h("strong", title), h("p", children));
export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);
export const summary = (tone = "neutral", headline, ...paragraphs) =>
  h(`div.summary.${tone}`, h("strong", headline), nodes(paragraphs.map((text) => text && h("p", text))));
export const caveats = (texts) =>
  h(
    "details",
    h("summary", "Where this can mislead"),
    h(
      "ul",
      texts.map((text) => h("li", text)),
    ),
  );

/** A refusal is an answer, and is said plainly. Any other failure may pass, so it can be tried again. */
export function failure({ status, message }) {
  if (status >= 400 && status < 500 && status !== 429) return h("p.state", message);
  return h(
    "div.state.failed",
    { role: "alert" },
    h("strong", "This could not be shown."),
    h("p", message),
    h("button", { onclick: () => location.reload() }, "Try again"),
  );
}

/** Says that it is loading, and then has what `load` returns, or its error. */
export function deferred(load) {
  const element = h("div", { "aria-busy": "true" }, h("p.state.loading", { role: "status" }, "Loading…"));
  element.loading = load()
    .catch(failure)
    .then((content) => {
      fill(element, content);
      element.removeAttribute("aria-busy");
    });
  return element;
}

/** Waits for each deferred part of an element, and for those that they bring. */
export async function loaded(element) {
  while (element.querySelector("[aria-busy]")) await element.querySelector("[aria-busy]").loading;
}

/** Each tile is `[title, figure, remark]`. */
export function tiles(...entries) {
  return h(
    "dl.tiles",
    entries.map(([title, figure, remark]) => h("div", h("dt", title), h("dd", h("b", figure), h("small", remark)))),
  );
}

/** Each entry is `[name, value]`, and is left out if it has no value. */
export function properties(...entries) {
  return h(
    "dl.properties",
    entries.map(([name, value]) => isShown(value) && [h("dt", name), h("dd", value)]),
  );
}

export const column = (title, cell) => ({ title, cell, tag: "td" });
export const figures = (title, cell) => ({ title, cell, tag: "td.figure" });

/** On a narrow screen each row becomes a card, whose cells are labelled by `data-title`. */
export function table(columns, rows) {
  const heading = ({ title, tag }) => h(tag.replace("td", "th"), { scope: "col" }, title);
  const cells = (row) => columns.map(({ title, cell, tag }) => h(tag, { "data-title": title }, cell(row)));
  return h(
    "table",
    h("thead", h("tr", columns.map(heading))),
    h(
      "tbody",
      rows.map((row) => h("tr", cells(row))),
    ),
  );
}

/** Draws the first page of a list, and all pages so far each time more is asked for. `load` takes a cursor. */
export async function paged(load, draw) {
  const items = [];
  const [list, problem] = [h("div"), h("div")];
  const button = h(
    "button.more",
    { onclick: () => more().catch((error) => fill(problem, failure(error))) },
    "Show more",
  );
  let cursor = null;
  let loading = false;

  async function more() {
    if (loading) return;
    loading = true;
    const page = await load(cursor).finally(() => {
      loading = false;
    });
    items.push(...page.items);
    cursor = page.next;
    fill(list, draw(items, cursor !== null));
    fill(problem);
    button.hidden = cursor === null;
  }

  await more();
  return [list, problem, button];
}

/** Pages a list that is already here. */
export function inParts(items, size, draw) {
  const part = (start) => ({
    items: items.slice(start, start + size),
    next: start + size < items.length ? start + size : null,
  });
  return paged(async (cursor) => part(cursor ?? 0), draw);
}
