// Times, counts and remedies in words.

import { h } from "./dom.js";

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const format = (options) => {
  const formatter = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (seconds) => formatter.format(seconds * 1000);
};
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const DAY = { month: "short", day: "numeric" };

export const now = () => Date.now() / 1000;
export const clock = format({ ...MINUTE, second: "2-digit" });
export const dayAndMinute = format({ ...DAY, ...MINUTE });
export const dayAndClock = format({ ...DAY, ...MINUTE, second: "2-digit" });
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds, parts = 2) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const amounts = UNITS.slice(first, first + parts).map(([unit, size]) => {
    const amount = Math.floor(seconds / size);
    seconds -= amount * size;
    return amount ? `${amount}${unit}` : "";
  });
  return amounts.join(" ").trim();
}

// Remedies put commands between backticks.
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, position) => (position % 2 ? h("code", {}, part) : part));

export function gpus({ gpus: held, gpusAsked: asked, tone }) {
  const isOver = held === 0 && ["failed", "succeeded"].includes(tone);
  if (isOver || (!asked && !held)) return h("span", { class: "quiet none" }, "–");
  const rest = held !== asked && h("span", { class: "quiet" }, ` of ${asked}`);
  return [`${held ?? "?"}`, rest];
}
