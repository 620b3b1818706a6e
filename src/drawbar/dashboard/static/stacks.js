// Every rank's stack, as `drawbar stacks` shows it: by itself once a job is stuck, and else on request.

import { $, h, render } from "./dom.js";
import { ask } from "./live.js";
import { clock, counted, now, withCode } from "./wording.js";

let job, subject, stop;
let shown; // { isAsking, error, groups, leftOut, time }

export function drawStacks(key, { row, attempt, stuckSince, hasMonitor }, isDeleted) {
  const latest = hasMonitor && !isDeleted ? `${row.uid} ${attempt} ${stuckSince}` : "";
  if (latest === subject) return;
  if (!job) $("stacks").addEventListener("click", ({ target }) => target.matches("button") && read());
  [job, subject, shown] = [key, latest, {}];
  stop?.();
  if (subject && stuckSince) read();
  else draw();
}

function read() {
  stop?.();
  shown = { ...shown, isAsking: true };
  draw();
  const end = (message) => {
    stop();
    shown = { ...message, time: now() };
    draw();
  };
  stop = ask({ view: "stacks", job }, { stacks: end, end });
}

function draw() {
  const { isAsking, error, groups, leftOut, time } = shown;
  const label = isAsking ? "Asking…" : groups ? "Read again" : "Show where each rank is";
  const foot = groups && [`Read at ${clock(time)}. Innermost first.`, leftOut > 0 && ` Stacks not shown: ${leftOut}.`];
  render($("stacks"), subject && h("section", {},
    h("div", { class: "tools" }, h("h2", {}, "Stacks"), h("button", { type: "button" }, label)),
    error && h("p", { class: "note" }, "Cannot read the stacks: ", withCode(error)),
    groups && h("div", { class: "card" }, groups.map(group), h("p", { class: "foot" }, groups.length ? foot : "The monitor sees no process yet.")),
  ));
}

const isUsers = (frame) => frame.isUsers;
const listing = (frames) => h("pre", {}, frames.map(({ file, line, function: name }) => `${file}:${line} in ${name}`).join("\n"));

function stack(frames) {
  const own = frames.filter(isUsers);
  if (!frames.length) return null;
  if (!own.length || own.length === frames.length) return listing(frames);
  return [listing(own), h("details", {}, h("summary", {}, `With ${counted(frames.length - own.length, "frame")} of libraries`), listing(frames))];
}

function group({ title, frames, worker, threads }) {
  const others = [["Its DataLoader worker", worker], ...threads.filter((each) => each.some(isUsers)).map((each) => ["Another thread", each])];
  return h("div", { class: "stack" },
    h("h3", {}, title), stack(frames),
    others.map(([name, its]) => its.length > 0 && h("div", {}, h("p", { class: "quiet small" }, name), stack(its))),
  );
}
