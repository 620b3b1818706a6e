// The log pane. It keeps the latest lines, and follows them unless it is scrolled up.

import { $, choice, h, render } from "./dom.js";
import { listen } from "./live.js";
import { clock, counted } from "./wording.js";

const MOST_LINES = 2000;

let subject, stop, ending;
let notes = new Set();
let filter = "";

export function followLogs(job, uid, replica) {
  if (subject === `${uid} ${replica}`) return;
  subject = `${uid} ${replica}`;
  stop?.();
  clear();
  stop = listen({ view: "logs", job, replica }, {
    hello: clear,
    lines(message) {
      for (const note of message.notes) notes.add(note);
      append(message.lines.slice(-MOST_LINES));
    },
    end({ error }) {
      stop();
      ending = error ? `Cannot read the logs: ${error}` : "The job has ended.";
      showState(Boolean(error));
    },
    closed() {
      ending = "Not connected.";
      showState();
    },
  });
}

export function filterLogs() {
  if (filter === choice("q").toLowerCase()) return;
  filter = choice("q").toLowerCase();
  for (const line of $("log").children) line.hidden = !passes(line);
  $("log").scrollTop = $("log").scrollHeight;
  showState();
}

const passes = (line) => !filter || line.lastChild.textContent.toLowerCase().includes(filter);

function clear() {
  [ending, notes, filter] = [undefined, new Set(), choice("q").toLowerCase()];
  $("log").replaceChildren();
  showState();
}

function append(lines) {
  const pane = $("log");
  const isFollowing = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24;
  pane.append(...lines.map(([time, replica, text]) => {
    const line = h("div", {}, h("time", {}, clock(time)), " ", h("b", {}, replica), " ", h("span", {}, text));
    line.hidden = !passes(line);
    return line;
  }));
  for (let extra = pane.childElementCount - MOST_LINES; extra > 0; extra--) pane.firstChild.remove();
  if (isFollowing) pane.scrollTop = pane.scrollHeight;
  showState();
}

function showState(canRetry = false) {
  const count = $("log").childElementCount;
  const shown = $("log").querySelectorAll(":scope > :not([hidden])").length;
  const amount = `${filter ? `${shown} of the` : "The"} last ${counted(count, "line")}.`;
  const none = ending ? "No output is left to read." : "No output yet.";
  const told = [count ? amount : !canRetry && none, ending ?? "Following.", ...notes];
  const retry = canRetry && h("a", { href: location.href }, "Try again");
  render($("log-state"), h("span", {}, told.filter(Boolean).join(" ")), retry);
}
