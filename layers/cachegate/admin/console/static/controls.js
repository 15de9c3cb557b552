// Controls that change the address. Each has an id, by which it gets the focus back once the page is drawn again.

import { addressWith, go } from "./address.js";
import { h } from "./dom.js";

/** A row of links, one of which may be current. Each choice is `[text, changes to the address, whether current]`. */
export function choices(label, entries) {
  const onclick = (event) => event.target.focus(); // Safari gives a pressed link no focus.
  const choice = ([text, changes, current]) => {
    const id = `${label}-${text}`.replaceAll(" ", "-");
    return h("a", { id, href: addressWith(changes), "aria-current": current, onclick }, text);
  };
  return h("div.choices", { role: "group", "aria-label": label }, entries.map(choice));
}

/** Sets the parameter `name`, and makes the changes in `also`. Each option is `[value, text]`. */
export function select(label, name, options, chosen, also = {}) {
  const onchange = (event) => go(addressWith({ ...also, [name]: event.target.value }));
  return h(
    "form.field",
    h("label", { for: name }, label),
    h(
      "select",
      { id: name, onchange },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

/** Shows a filter that a link has set, and removes it when followed. */
export function chip(label, name, value) {
  const attributes = { href: addressWith({ [name]: null }), "aria-label": `Remove the filter ${label}: ${value}` };
  return value && h("a.chip", attributes, `${label}: `, h("b", value), " ×");
}

/** The policy lets no form be sent, so `submit` does its work. */
export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h(selector, { onsubmit }, children);
}
