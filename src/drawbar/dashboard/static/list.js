// The list of jobs: filters, order and rows.

import { $, choice, chooser, empty, h, lastList, matcher, meter, onChoice, paged, render, renderOptions, stateBadge } from "./dom.js";
import { listen, showClosed, showScope, showStale } from "./live.js";
import { counted, dayAndClock, duration, gpus, now } from "./wording.js";

const PAGE_ROWS = 50;
const STATES = {
  "": ["All", () => true],
  stuck: ["Stuck", (job) => job.tone === "stuck"],
  running: ["Running", (job) => job.state === "Running"],
  waiting: ["Waiting", (job) => job.tone === "idle"],
  failed: ["Failed", (job) => job.tone === "failed"],
  succeeded: ["Succeeded", (job) => job.tone === "succeeded"],
};
const byText = new Intl.Collator("en", { numeric: true }).compare;
const TONES = ["stuck", "failed", "running", "idle", "succeeded"];
// Each is a title, a class, and for some a name and the order that a first click gives.
const COLUMNS = [
  ["Job", "name", "name", (a, b) => byText(a.name, b.name)],
  ["State", "status", "state", (a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone)],
  ["Finding", "finding"],
  ["Progress", "progress", "progress", (a, b) => (b.percent ?? -1) - (a.percent ?? -1)],
  ["Ready", "number minor"],
  ["Restarts", "number minor", "restarts", (a, b) => b.restarts - a.restarts],
  ["GPUs held", "number wide", "gpus", (a, b) => b.gpus - a.gpus],
  ["Age", "number minor", "age", (a, b) => b.created - a.created],
];

const jobs = new Map();
let namespace; // that the dashboard is limited to
let notes; // undefined until the first list has come

export function showList() {
  document.title = "Jobs · Drawbar";
  let place = lastList();
  onChoice(["q", "kind", "namespace"], (changes) => {
    draw();
    if ("q" in changes) $("q").focus(); // the button that cleared the filters is gone
    else if (Object.keys(changes).join() === "page") goToFirstRow();
  });
  addEventListener("pagehide", () => {
    const uid = document.activeElement.closest("tr")?.dataset.key;
    if (notes) sessionStorage.setItem("list", JSON.stringify({ search: location.search, top: scrollY, uid }));
  });
  listen({ view: "list" }, {
    hello(scope) {
      jobs.clear();
      notes = undefined;
      namespace = scope.namespace;
      showScope(scope);
    },
    list(message) {
      for (const job of message.changed) jobs.set(job.uid, job);
      for (const uid of message.removed) jobs.delete(uid);
      notes = message.notes;
      showStale(message.stale);
      draw();
      if (place?.search === location.search) returnTo(place);
      place = undefined;
    },
    closed: showClosed,
  });
  setInterval(draw, 1000);
}

// Rows come after the page has loaded, which is too late for the browser to do this.
function returnTo({ top = 0, uid = "" }) {
  document.querySelector(`tr[data-key="${CSS.escape(uid)}"] a`)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

function goToFirstRow() {
  document.querySelector(".row-link")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function draw() {
  if (!notes) return;
  const all = [...jobs.values()];
  const matches = matcher(choice("q"));
  const picked = ["kind", "namespace"].map((field) => [field, choice(field)]);
  const found = all.filter(
    (job) =>
      picked.every(([field, value]) => !value || job[field] === value) &&
      matches(job.name, job.namespace, job.kind, job.state, job.reason, job.finding),
  );
  const state = Object.hasOwn(STATES, choice("state")) ? choice("state") : "";
  const shown = sorted(found.filter(STATES[state][1]));

  for (const [field, value] of picked) {
    const values = [...new Set(all.map((job) => job[field]))].sort();
    renderOptions($(field), [["", `All ${field}s`], ...values.map((each) => [each, each])], value);
  }
  $("namespace").hidden = Boolean(namespace);
  render($("states"), Object.entries(STATES).map(([name, [label, test]]) => {
    const count = h("span", { class: "count" }, found.filter(test).length);
    return chooser({ state: name, page: "" }, { "aria-pressed": `${name === state}` }, label, " ", count);
  }));
  render($("totals"), totals(shown, all));
  render($("notes"), notes.map((note) => h("p", { class: "note" }, note)));
  render($("jobs"), shown.length ? table(shown) : nothing(all));
}

function sorting() {
  const name = choice("sort").replace(/^-/, "");
  const column = COLUMNS.find((each) => each[2] === name) ?? COLUMNS.at(-1);
  return [column, choice("sort").startsWith("-") ? -1 : 1];
}

function sorted(shown) {
  const [[, , , compare], sign] = sorting();
  return shown.sort((a, b) => sign * compare(a, b) || b.created - a.created || byText(a.name, b.name));
}

function totals(shown, all) {
  if (!all.length) return "";
  const count = `${shown.length < all.length ? `${shown.length} of ` : ""}${counted(all.length, "job")}`;
  const held = (some) => some.reduce((sum, job) => sum + job.gpus, 0);
  const wasted = held(shown.filter((job) => !["running", "idle"].includes(job.tone)));
  const waste = wasted ? `, ${wasted} of them by jobs that are stuck or over` : "";
  return held(shown) ? `${count} · ${counted(held(shown), "GPU")} held${waste}` : count;
}

function nothing(all) {
  if (all.length) {
    const none = { q: "", kind: "", namespace: "", state: "", page: "" };
    return empty("No job matches these filters", chooser(none, {}, "Clear the filters"));
  }
  const code = (text) => h("code", {}, text);
  return empty(
    namespace ? `No jobs in namespace ${namespace}` : "No jobs on this cluster",
    "One that you start with ", code("drawbar submit"), " or ", code("kubectl apply"), " appears here at once.",
    namespace && [" For other namespaces, run ", code("drawbar dashboard -A"), "."],
  );
}

function table(shown) {
  const [rows, pager] = paged(shown, PAGE_ROWS);
  const head = h("thead", {}, h("tr", {}, COLUMNS.map(heading)));
  const style = shown.some((job) => job.progress) ? "jobs" : "jobs no-progress";
  return h("div", { class: "card" }, h("table", { class: style }, head, h("tbody", {}, rows.map(row))), pager);
}

function heading(column) {
  const [title, style, name] = column;
  const [current, sign] = sorting();
  const isDownwards = ["progress", "restarts", "gpus"].includes(name) === (sign > 0);
  const order = column === current && (isDownwards ? "descending" : "ascending");
  const sort = column === current && sign > 0 ? `-${name}` : name;
  const label = name ? chooser({ sort, page: "" }, { class: "plain" }, title) : title;
  return h("th", { scope: "col", class: style, "aria-sort": order }, label);
}

function row(job) {
  const href = `/jobs/${job.namespace}/${job.kind.toLowerCase()}/${job.name}`;
  const where = namespace ? job.kind : `${job.namespace} · ${job.kind}`;
  const finding = [job.reason && h("strong", {}, job.reason), " ", job.finding];
  return h("tr", { "data-key": job.uid },
    h("td", {}, h("a", { href, class: "row-link" }, job.name), h("div", { class: "small quiet" }, where)),
    h("td", {}, stateBadge(job.state, job.tone)),
    h("td", { class: "finding", title: job.finding }, job.finding && h("div", { class: `clamp ${job.tone}` }, finding)),
    h("td", { class: `progress small ${job.tone}` }, job.progress, job.percent !== null && meter(job.percent)),
    h("td", { class: "number minor" }, job.ready),
    h("td", { class: `number minor ${job.restarts ? "" : "quiet"}` }, job.restarts),
    h("td", { class: "number gpus" }, gpus(job)),
    h("td", { class: "number minor", title: dayAndClock(job.created) }, duration(now() - job.created, 1)),
  );
}
