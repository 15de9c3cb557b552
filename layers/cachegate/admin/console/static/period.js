// The days and the team that totals are shown for. Days are UTC's, written as `2026-12-25`, and both ends count.

import { ALL_TEAMS, addressWith, go } from "./address.js";
import { ApiError } from "./api.js";
import { chip, choices, form, select } from "./controls.js";
import { h } from "./dom.js";
import * as format from "./format.js";

export const DAY_MS = 86_400_000;
const DEFAULT_DAYS = 7;
const MAX_DAYS = 400;

export const today = (caller) => caller.time.slice(0, 10);
export const addDays = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);
export const length = ({ since, until }) => (Date.parse(until) - Date.parse(since)) / DAY_MS + 1;
export const days = (period) => Array.from({ length: length(period) }, (_, index) => addDays(period.since, index));
export const before = (period) => ({ since: addDays(period.since, -length(period)), until: addDays(period.since, -1) });
export const thisMonth = (day) => ({ since: `${day.slice(0, 7)}-01`, until: day });

export function inWords({ since, until }) {
  const day = since.slice(0, 4) === until.slice(0, 4) ? format.day : format.dayWithYear;
  return since === until ? `on ${day(since)}` : `from ${day(since)} to ${day(until)}`;
}

/** The period that an address names, or else the last week. */
export function periodOf({ since, until }, caller) {
  until ??= today(caller);
  return { since: since ?? (isDay(until) ? addDays(until, 1 - DEFAULT_DAYS) : until), until };
}

export function checkPeriod({ since, until }) {
  const notADay = [since, until].find((day) => !isDay(day));
  if (notADay) throw new ApiError(400, `${notADay} is not a day, such as 2026-12-25.`);
  if (since > until) throw new ApiError(400, "The period ends before it starts.");
  if (length({ since, until }) > MAX_DAYS)
    throw new ApiError(
      400,
      `Totals are kept for ${MAX_DAYS} days, so a period can be no longer. Choose a shorter one.`,
    );
}

/** What the address asks of a usage report. */
export function filtersOf({ team, since, until, workload, tag }) {
  return { team: team === ALL_TEAMS ? null : team, since, until, workload, tag };
}

/** Whose figures they are, for a headline. */
export function subject({ team, workload, tag }) {
  return [team ?? "all teams", workload, tag].filter(Boolean).join(" / ");
}

export function filterBar(query, caller, offersTeams) {
  const teams = [
    [ALL_TEAMS, "All teams"],
    ...caller.teams.map((name) => [name, caller.deletedTeams.includes(name) ? `${name} (deleted)` : name]),
  ];
  if (!teams.some(([value]) => value === query.team)) teams.push([query.team, query.team]);
  return h(
    "div.toolbar",
    periodPicker(query, today(caller)),
    // A workload or a tag belongs to one team.
    offersTeams && caller.teams.length > 1 && select("Team", "team", teams, query.team, { workload: null, tag: null }),
    chip("Workload", "workload", query.workload),
    chip("Tag", "tag", query.tag),
  );
}

function periodPicker(period, now) {
  const lastDays = (count) => ({ since: addDays(now, 1 - count), until: now });
  const presets = Object.entries({
    Today: lastDays(1),
    Yesterday: before(lastDays(1)),
    "7 days": lastDays(7),
    "30 days": lastDays(30),
    "This month": thisMonth(now),
    "Last month": thisMonth(addDays(thisMonth(now).since, -1)),
  });
  const date = (id, label) =>
    h("input", {
      id,
      type: "date",
      value: isDay(period[id]) && period[id],
      max: now,
      required: true,
      "aria-label": label,
    });
  const [first, last] = [date("since", "First day"), date("until", "Last day")];
  function show() {
    const [since, until] = [first.value, last.value].sort();
    go(addressWith({ since, until }));
  }
  return [
    choices(
      "Period",
      presets.map(([text, set]) => [text, set, set.since === period.since && set.until === period.until]),
    ),
    form("form.field.dates", show, first, "to", last, h("button", { id: "show-period" }, "Show")),
  ];
}

const isDay = (day) => Boolean(Date.parse(day)) && addDays(day, 0) === day;
