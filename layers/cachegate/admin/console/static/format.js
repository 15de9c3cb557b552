// Figures and times as text. Null is the API's word for unknown, and is never shown as zero.

export const UNKNOWN = "unknown";
export const NONE = "–";

const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(value));
const number = (value, digits, options) =>
  value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits, ...options });
const money = (amount, digits, signDisplay) =>
  number(amount, digits, { style: "currency", currency: "USD", signDisplay });
/** Under a cent, three significant digits, so that the calls of a cheap model differ. The API has nine places. */
const digitsFor = (amount, least = 2) =>
  Math.abs(amount) < 1e-9 || Math.abs(amount) >= 0.01
    ? least
    : Math.min(9, 2 - Math.floor(Math.log10(Math.abs(amount))));
const inUtc = (options) => (time) => new Date(time).toLocaleString("en-GB", { timeZone: "UTC", ...options });

export const count = known((value) => number(value, 0));
export const dollars = known((amount) => money(amount, digitsFor(amount), "negative"));
export const callDollars = known((amount) => money(amount, digitsFor(amount, 4), "negative"));
export const dollarChange = known((amount) => money(amount, digitsFor(amount), "exceptZero"));
export const percent = known((share) => number(share, 1, { style: "percent", signDisplay: "negative" }));
export const score = known((value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 }));
export const milliseconds = known((value) => `${count(value)} ms`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const day = inUtc({ day: "numeric", month: "short" });
export const dayWithYear = inUtc({ day: "numeric", month: "short", year: "numeric" });
export const month = inUtc({ month: "short", year: "numeric" });
export const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)}`;

/** Places count from 0 and people from 1, so `system.1` is "system block 2". */
export function placeInWords(place) {
  const [part, first, second] = place.split(".");
  const words = {
    tools: `tool ${Number(first) + 1}`,
    system: `system block ${Number(first) + 1}`,
    messages: `block ${Number(second) + 1} of message ${Number(first) + 1}`,
  };
  return first === undefined ? place : (words[part] ?? place);
}
