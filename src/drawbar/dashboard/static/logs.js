// The log pane. It follows the latest lines unless it is scrolled up.
//
// Every line that has come is kept, up to a limit, whatever is chosen: its pod may be gone by the
// time that it is wanted again.

import { $, choice, h, render } from "./dom.js";
import { ask, listen } from "./live.js";
import { clock, counted, withCode } from "./wording.js";

const SHOWN_LINES = 2000;
const STORED_LINES = 30000;

const stored = new Map(); // by container, replica, time and text
const elements = new WeakMap(); // of lines
let page, request, subject, stop, ending, canRetry, saving;
let marks = new Map();
let notes = new Set();
let drawn; // what the pane was last drawn for, apart from its lines

export function followLogs(job, latest, replica, isDeleted) {
  if (latest.row.uid !== page?.row.uid) stored.clear();
  page = latest;
  const attempt = /^\d{1,9}$/.test(choice("attempt")) ? Number(choice("attempt")) : null;
  request = { job, replica, container: choice("container"), attempt };
  const wanted = isDeleted ? "" : JSON.stringify([page.row.uid, request]);
  if (wanted !== subject) {
    subject = wanted;
    stop?.();
    [ending, canRetry, saving, notes] = [isDeleted && "The job was deleted.", false, "", new Set()];
    showBar({});
    if (!isDeleted) subscribe();
  }
  if (drawn !== JSON.stringify([request, choice("q"), page.failures, page.timeline.attempts])) draw();
  showState();
}

function subscribe() {
  const { container } = request;
  let repeats;
  const take = (message, counts) => {
    for (const note of message.notes) notes.add(note);
    for (const [time, replica, text, attempt] of message.lines) {
      // A program may print one line twice at the same time.
      const base = `${container} ${replica} ${time} ${text}`;
      const count = counts.last === base ? counts.count + 1 : 0;
      Object.assign(counts, { last: base, count });
      const key = `${count} ${base}`;
      if (!stored.has(key)) stored.set(key, { container, time, replica, text, attempt });
    }
    forgetOldest();
    draw();
  };
  stop = listen({ view: "logs", ...request }, {
    begin() {
      [ending, notes, repeats] = [undefined, new Set(), {}];
      showState();
    },
    kept: (message) => take(message, {}),
    lines: (message) => take(message, repeats),
    bar: showBar,
    end({ error }) {
      stop();
      showBar({});
      [ending, canRetry] = [error ? `Cannot read the logs: ${error}` : "The job has ended.", Boolean(error)];
      showState();
    },
    closed() {
      ending = "Not connected.";
      showState();
    },
  });
}

// Each replica keeps an equal share, so that a talkative one does not push out another's last words.
function forgetOldest() {
  if (stored.size <= STORED_LINES) return;
  const sources = Map.groupBy(stored, ([, { container, replica }]) => `${container} ${replica}`);
  const share = Math.min(SHOWN_LINES, Math.ceil((0.8 * STORED_LINES) / sources.size));
  for (const lines of sources.values()) {
    for (const [key] of lines.sort(([, a], [, b]) => a.time - b.time).slice(0, -share)) stored.delete(key);
  }
}

function showBar({ replica, text }) {
  const isPresent = request.attempt === null || request.attempt === page.attempt;
  render($("bar"), text && isPresent && [h("b", {}, replica), "  ", text]);
}

function attemptOf({ attempt, time }) {
  const { attempts } = page.timeline;
  // Before the first that is recorded, it is some earlier one.
  return attempt ?? attempts.findLast(({ start }) => Math.floor(start) <= time)?.number ?? Math.max(0, (attempts[0]?.number ?? 0) - 1);
}

function chosenReplicas() {
  const isChosen = ({ replica, role }) => [replica, role.toLowerCase()].includes(request.replica);
  return request.replica && new Set(page.timeline.lanes.filter(isChosen).map(({ replica }) => replica));
}

function draw() {
  drawn = JSON.stringify([request, choice("q"), page.failures, page.timeline.attempts]);
  const [replicas, filter] = [chosenReplicas(), choice("q").toLowerCase()];
  const isChosen = (attempt) => request.attempt === null || request.attempt === attempt;
  const lines = [...stored.values()]
    .filter((line) => line.container === request.container && (!replicas || replicas.has(line.replica)) && isChosen(attemptOf(line)))
    .filter(({ text }) => !filter || text.toLowerCase().includes(filter))
    .sort((a, b) => attemptOf(a) - attemptOf(b) || a.time - b.time)
    .slice(-SHOWN_LINES);
  const pane = $("log");
  const isFollowing = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24;
  place(pane, rows(lines, page.failures.filter(({ attempt }) => isChosen(attempt))));
  if (isFollowing) pane.scrollTop = pane.scrollHeight;
  showState();
}

// The lines, with a mark where each attempt begins and where each failure came.
function rows(lines, failures) {
  const [before, found] = [marks, []];
  marks = new Map();
  const mark = (style, text, key = text) => {
    marks.set(key, before.get(key) ?? h("p", { class: style }, text));
    found.push(marks.get(key));
  };
  // A failure's time is rounded down to a second.
  const isBefore = (failure, line) => (failure.attempt - attemptOf(line) || failure.time + 1 - line.time) <= 0;
  const waiting = lines.length ? failures.filter(({ attempt }) => attempt >= attemptOf(lines[0])) : [];
  const markFailure = ({ text, time }) => mark("failed", text, `${time} ${text}`);
  let last;
  for (const line of lines) {
    const attempt = attemptOf(line);
    while (waiting.length && isBefore(waiting[0], line)) markFailure(waiting.shift());
    if (attempt !== last && page.attempt > 0) mark("", `Attempt ${attempt}`);
    last = attempt;
    if (!elements.has(line)) {
      elements.set(line, h("div", {}, h("time", {}, clock(line.time), " "), h("b", {}, line.replica), " ", h("span", {}, line.text)));
    }
    const hasFailed = failures.some((each) => each.attempt === attempt && each.replica === line.replica);
    elements.get(line).classList.toggle("culprit", hasFailed);
    found.push(elements.get(line));
  }
  waiting.forEach(markFailure);
  return found;
}

// Moves only what must be moved, so that selected text outlives an update.
function place(parent, wanted) {
  const keep = new Set(wanted);
  for (const child of [...parent.children]) if (!keep.has(child)) child.remove();
  let next = parent.firstChild;
  for (const element of wanted) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
}

function showState() {
  const count = $("log").childElementCount - marks.size;
  const amount = `${count < SHOWN_LINES ? "" : "The last "}${counted(count, choice("q") ? "matching line" : "line")}.`;
  const isEarlier = request.attempt !== null && request.attempt < page.attempt;
  const none = choice("q") ? "No line matches." : ending || isEarlier ? "No output is left to read." : "No output yet.";
  const hasEarlier = isEarlier || (request.attempt === null && page.attempt > 0);
  const told = [
    count ? amount : !canRetry && none,
    ending || (!isEarlier && "Following."),
    hasEarlier && "Of pods that are gone, only the last lines of the lead and of the one that failed are kept.",
    ...notes,
    saving,
  ];
  const retry = canRetry && h("a", { href: location.href }, "Try again");
  render($("log-state"), h("span", {}, withCode(told.filter(Boolean).join(" "))), retry);
}

export function download() {
  const { job, replica, container, attempt } = request;
  const name = [job[2], replica, container, attempt !== null && `attempt-${attempt}`].filter(Boolean).join("-");
  const parts = [];
  const say = (text) => ((saving = text), showState());
  say("Reading the whole log…");
  ask({ view: "download", ...request }, {
    text: ({ text }) => parts.push(text),
    end({ error }) {
      say(error ? `The download is ${parts.length ? "incomplete" : "not possible"}: ${error}` : "");
      if (error && !parts.length) return;
      const href = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
      h("a", { href, download: `${name}.log` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    },
  });
}
