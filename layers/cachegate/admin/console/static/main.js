// Draws the page that the address names, or the sign-in form.
//
// A page is a module in pages/ whose default export takes the address's query and the caller, and returns a title and
// content. Each is fetched when first needed, because every file is one invocation of the admin function.

import { ALL_TEAMS, address, addressWith, currentAddress } from "./address.js";
import { ApiError, NO_ANSWER, get, seesDetails, session } from "./api.js";
import { empty, failure, fill, h, link, loaded } from "./dom.js";
import { checkPeriod, filterBar, periodOf } from "./period.js";
import { signInForm } from "./sign-in.js";

const TABS = [
  { text: "Overview", pages: ["overview"] },
  { text: "What to fix", pages: ["fixes"] },
  { text: "Calls", pages: ["calls", "call", "conversation"], needsDetails: true },
  { text: "Prompts", pages: ["prompts", "prompt", "tool-set"], needsDetails: true },
];
const PAGES_WITH_FILTERS = ["overview", "fixes", "calls", "prompt"];
const MAX_VISITS = 20;
const [nav, account, main] = ["nav", "#account", "main"].map((selector) => document.querySelector(selector));

/** The views that were left, by the id of their entry in the history, so that Back finds each as it was. */
const visits = new Map();
let [caller, shown, latestDrawing] = [null, null, 0];

async function draw() {
  if (!session.isOpen()) return drawSignIn();
  const drawing = ++latestDrawing;
  rememberShown();
  if (visits.has(history.state)) return show(visits.get(history.state));

  main.setAttribute("aria-busy", "true");
  const pressed = document.activeElement;
  const view = await loadView(drawing);
  if (!view) return;
  // A control that is far down the page can keep its place only if all that is above it has its height.
  if (pressed.id && scrollY > 0) await loaded(view.content);
  if (drawing !== latestDrawing) return;
  history.replaceState((view.id = Math.random()), "");
  show(view, pressed);
}

async function loadView(drawing) {
  const { page } = currentAddress();
  const tab = TABS.find(({ pages }) => pages.includes(page));
  let view = { title: tab?.text ?? "Not found" };
  try {
    const found = await get(["caller"]);
    if (drawing !== latestDrawing) return null; // The address is now another page's.
    caller = found;
    if (caller.scopes.every((scope) => scope === "invoke"))
      session.close("That key can only call models. Ask the gateway's operator for one with the scope read.");
    else if (!tab) throw new ApiError(404, "The console has no such page.");
    else view = { ...view, ...(await loadPage(tab)) };
  } catch (error) {
    view.content = failure(error);
  }
  const { query } = currentAddress();
  const filters = caller && PAGES_WITH_FILTERS.includes(page) && filterBar(query, caller, !tab.needsDetails);
  return { title: view.title, content: h("div", h("h1", { tabindex: -1 }, view.title), filters, view.content) };
}

async function loadPage({ needsDetails }) {
  completeAddress(needsDetails);
  const { page, query } = currentAddress();
  const refusal = otherTeam(query.team, needsDetails);
  if (refusal) return { content: refusal };
  checkPeriod(query);
  const module = await import(`./pages/${page}.js`).catch(() => {
    throw new ApiError(0, NO_ANSWER);
  });
  return module.default(query, caller);
}

/** Writes the team and the dates into the address, so that a copy of it means the same to anyone, on any day. */
function completeAddress(needsDetails) {
  const { query } = currentAddress();
  const team = query.team ?? (caller.teams.length > 1 ? ALL_TEAMS : caller.team);
  const whole = { team: needsDetails && team === ALL_TEAMS ? caller.team : team, ...periodOf(query, caller) };
  history.replaceState(null, "", addressWith(whole));
}

/** Says why the page cannot show this team, if it cannot. It never shows another's figures in their place. */
function otherTeam(team, needsDetails) {
  const observes = caller.scopes.includes("observe");
  if (team === caller.team || (!needsDetails && (team === ALL_TEAMS ? observes : caller.teams.includes(team)))) return;
  const own = [" ", link(addressWith({ team: caller.team, workload: null, tag: null }), `Show ${caller.team}`)];
  if (observes && !needsDetails) return empty(`There is no team ${team}`, "Check the address.", own);
  const seen = needsDetails ? "calls and prompts" : "figures";
  const asked = team === ALL_TEAMS ? "all teams" : `the team ${team}`;
  return empty(`This address is for ${asked}`, `This key sees only the ${seen} of ${caller.team}.`, own);
}

function rememberShown() {
  if (shown && !main.querySelector("[aria-busy], .failed")) visits.set(shown.id, { ...shown, scrollY });
  if (visits.size > MAX_VISITS) visits.delete(visits.keys().next().value);
}

function drawHeader() {
  const { page } = currentAddress();
  const tabs = TABS.filter((tab) => !tab.needsDetails || (caller && seesDetails(caller)));
  fill(
    nav,
    tabs.map(({ text, pages }) =>
      h("a", { href: address(pages[0]), "aria-current": pages.includes(page) && "page" }, text),
    ),
  );
  fill(
    account,
    caller && h("span", h("b", caller.team), caller.keyNote && ` · ${caller.keyNote}`),
    h("button", { onclick: signOut }, "Sign out"),
  );
}

/** The address names this key's team, which the next key may not see. */
function signOut() {
  history.replaceState(null, "", location.pathname);
  session.close();
}

function drawSignIn(reason) {
  latestDrawing++;
  [caller, shown] = [null, null];
  visits.clear();
  fill(nav);
  fill(account);
  fillMain("Sign in", h("h1", "Sign in"), signInForm(reason, draw));
  main.querySelector("input").focus();
}

/** The control that was `pressed` keeps the focus and its place. Otherwise a screen reader starts at the heading. */
function show(view, pressed) {
  const [id, top] = [pressed?.id, pressed?.getBoundingClientRect().top];
  shown = view;
  drawHeader();
  fillMain(view.title, view.content);
  for (const form of main.querySelectorAll("form")) form.reset(); // After Back, they have what was chosen next.
  const control = id ? document.getElementById(id) : null;
  (control ?? main.querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, control ? scrollY + control.getBoundingClientRect().top - top : (view.scrollY ?? 0));
}

function fillMain(title, ...content) {
  document.title = `${title} · Cachegate`;
  fill(main, content);
  main.removeAttribute("aria-busy");
}

history.scrollRestoration = "manual";
session.addEventListener("close", (event) => drawSignIn(event.detail));
addEventListener("hashchange", draw);
draw();
