// The page of one job: the report first, then its progress, replicas, failures, logs and spec.

import { $, choice, choose, empty, h, lastList, onChoice, render, renderOptions, stateBadge } from "./dom.js";
import { goodput } from "./goodput.js";
import { listen, showClosed, showScope, showStale, showTrouble } from "./live.js";
import { download, followLogs } from "./logs.js";
import { progress } from "./plot.js";
import { drawStacks } from "./stacks.js";
import { drawTimeline } from "./timeline.js";
import { dayAndClock, duration, gpus, now, withCode } from "./wording.js";

const MOST_MERGED = 16; // a larger job's logs open on one replica

let key; // namespace, kind and name
let page; // the last message about the job
let frozen; // the time from which nothing more is known
let isDeleted = false;
let usualReplica;

export function showJob(job) {
  key = job;
  document.title = `${key[2]} · Drawbar`;
  onChoice(["find", "attempt", "replica", "container", "q"], (changes) => {
    draw();
    if (changes.replica) $("log").focus();
  }, ["find"]);
  $("log-attempt").addEventListener("input", ({ target }) => {
    choose({ attempt: target.value });
    draw();
  });
  $("download").addEventListener("click", download);
  // A hidden tab would go on reading every replica's log for nobody.
  let stop;
  const watchIfSeen = () => {
    stop?.();
    stop = document.hidden ? undefined : watch();
  };
  watchIfSeen();
  document.addEventListener("visibilitychange", watchIfSeen);
  setInterval(drawTimed, 1000);
}

function watch() {
  let scope;
  return listen({ view: "job", job: key }, {
    hello(message) {
      showScope((scope = message));
    },
    job(message) {
      if (message.row.uid !== page?.row.uid) usualReplica = firstChoice(message);
      page = message;
      isDeleted = false;
      frozen = message.stale ? (frozen ?? now()) : undefined;
      showStale(message.stale);
      draw();
    },
    deleted: showDeleted,
    missing({ stale }) {
      if (page) return showDeleted();
      showStale(stale);
      const isOutside = scope.namespace && scope.namespace !== key[0];
      const why = isOutside
        ? `This dashboard shows only namespace ${scope.namespace}. `
        : "It was deleted, or is yet to be made, or you may not list jobs of its kind. ";
      const title = `No job named ${key[2]} ${isOutside ? "here" : `in namespace ${key[0]}`}`;
      render($("report"), empty(title, why, h("a", { href: "/" }, "See all jobs")));
    },
    closed(isRefused) {
      frozen ??= now();
      showClosed(isRefused);
    },
  });
}

function showDeleted() {
  frozen ??= now();
  isDeleted = true;
  showTrouble("Deleted", "This job was deleted.", "This is the last that was seen of it.");
  draw();
}

function firstChoice({ timeline: { lanes }, culprit }) {
  if (lanes.length <= MOST_MERGED) return "all";
  return (lanes.find((lane) => lane.replica === culprit) ?? lanes[0]).replica;
}

function draw() {
  if (!page) return;
  const { timeline, roles, failures } = page;
  const replica = choice("replica") || usualReplica;
  $("details").hidden = false;
  renderOptions($("replica"), [
    ["all", "All replicas"],
    ...roles.map((role) => [role, `Every ${role}`]),
    ...timeline.lanes.map((lane) => [lane.replica, lane.replica]),
  ], replica);
  renderOptions($("container"), [["", "Training container"], ...page.containers.map((name) => [name, name])], choice("container"));
  $("container").hidden = !page.containers.length && !choice("container");
  $("download").hidden = isDeleted;
  render($("about"), page.about.length > 0 && about(page.about));
  render($("failures"), failures.length > 0 && history(failures));
  drawTimed();
  drawStacks(key, page, isDeleted);
  followLogs(key, page, replica === "all" ? "" : replica, isDeleted);
}

function drawTimed() {
  if (!page) return;
  const time = frozen ?? now();
  render($("heading"), heading(page.row, time));
  const told = isDeleted ? { ...page.report, verdict: `${page.row.kind} ${page.row.name} was deleted` } : page.report;
  render($("report"), report(told, isDeleted ? "idle" : page.row.tone, time));
  render($("progress"), page.progress && progress(page.progress, isDeleted ? "idle" : page.row.tone, time));
  render($("goodput"), goodput(page.report.goodput, time));
  drawTimeline(page, time, isDeleted);
}

function heading(row, time) {
  const fact = (name, value) => value !== "" && h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return [
    h("p", { class: "crumbs quiet" }, h("a", { href: `/${lastList().search}` }, "Jobs"), ` / ${row.namespace} / ${row.kind}`),
    h("div", { class: "title" },
      h("h1", {}, row.name),
      isDeleted ? stateBadge("Deleted", "idle") : stateBadge(row.state, row.tone),
      !isDeleted && h("dl", { class: "facts" },
        fact("Ready", row.ready),
        fact("Restarts", row.restarts),
        fact("GPUs held", gpus(row)),
        fact("Age", duration(time - row.created)),
      ),
    ),
  ];
}

function report({ verdict, cause, remedy, culprit, lastLines, findings, unread }, tone, time) {
  const entry = (name, ...text) => text[0] && [h("dt", {}, name), h("dd", {}, text)];
  const told = findings.find((finding) => finding.message === cause);
  const since = told?.since && Date.parse(told.since) / 1000;
  const others = findings.filter((finding) => !cause.includes(finding.message));
  const entries = [
    entry("Cause", cause),
    entry("Remedy", remedy && withCode(remedy)),
    entry("Pods", told && podsOf(told)),
    entry("Since", since && `${dayAndClock(since)} (${duration(time - since)} ago)`),
    entry("Last lines", lastLines.length > 0 && h("pre", { "aria-label": `Last lines of ${culprit}` }, lastLines.join("\n"))),
    others.map((finding) =>
      entry(cause ? "Also" : "Note", finding.message, podsOf(finding) && ` This concerns ${podsOf(finding)}.`,
        finding.remedy !== remedy && h("div", { class: "quiet" }, withCode(finding.remedy)))),
    unread.map((gap) => entry("Not read", h("span", { class: "quiet" }, gap))),
  ].flat(2).filter(Boolean);
  return h("section", { class: `card report ${tone}`, "aria-label": "Report" },
    h("h2", {}, verdict),
    entries.length > 0 && h("dl", {}, entries),
  );
}

function podsOf({ pods = [], count = 0, message }) {
  if (!pods.length || message.includes(pods[0])) return "";
  const replicas = pods.map((pod) => pod.replace(`${key[2]}-`, ""));
  return replicas.join(", ") + (count > pods.length ? ` and ${count - pods.length} more` : "");
}

function about(roles) {
  const entry = (name, value) => [h("dt", {}, name), h("dd", {}, value)];
  const role = ({ who, image, command, resources }) => h("dl", {},
    entry("Replicas", h("strong", {}, who)), entry("Image", image),
    entry("Command", h("pre", { tabindex: 0 }, command)), entry("Resources", resources ? `${resources}, for each` : "None asked for"));
  return h("section", {}, h("div", { class: "tools" }, h("h2", {}, "What it runs")), h("div", { class: "card about" }, roles.map(role)));
}

function history(failures) {
  const item = ({ attempt, time, text, output, node }) => {
    const when = h("span", { class: "when quiet" }, `Attempt ${attempt} · ${dayAndClock(time)}`, node && h("div", {}, `on ${node}`));
    const line = [when, h("span", {}, text)];
    return h("li", {}, output ? h("details", { "data-key": time }, h("summary", {}, line), h("pre", {}, output)) : h("div", {}, line));
  };
  return h("section", {},
    h("div", { class: "tools" }, h("h2", {}, "Failures")),
    h("ol", { class: "card failures" }, failures.toReversed().map(item)),
  );
}
