// The table of replicas, each with a lane on one axis of time.

import { $, choice, chooser, empty, h, matcher, paged, render, renderOptions, stateBadge, svg } from "./dom.js";
import { clock, dayAndClock, dayAndMinute, duration } from "./wording.js";

const PAGE_LANES = 16;
const TONES = { Running: "running", Succeeded: "succeeded", Failed: "failed" };
const CALM = /^(|Ended|Deleted|Waiting|Pending|Stopped|Terminating|ContainerCreating|PodInitializing|SchedulingGated|Init:[a-z].*)$/;

export function drawTimeline({ timeline, said: saidNow, culprit, knowsPods, failures, attempt }, now, isDeleted) {
  const { attempts } = timeline;
  const earlier = attempts.find(({ number }) => `${number}` === choice("attempt") && number < attempt);
  const then = (lane) => (earlier ? laneIn(earlier, lane, failures) : { ...lane, said: saidNow[lane.replica] });
  const lanes = timeline.lanes.filter((lane) => !earlier || tookPart(earlier, lane)).map(then);
  if (isDeleted && !earlier) for (const lane of lanes) lane.state = "Deleted";
  const options = attempts.map(({ number }) => [`${number}`, `Attempt ${number}`]);
  for (const select of [$("attempt"), $("log-attempt")]) {
    renderOptions(select, [["", "All attempts"], ...options], choice("attempt"));
    select.hidden = attempts.length < 2 && !choice("attempt");
  }
  $("find").hidden = lanes.length <= PAGE_LANES && !choice("find");

  const axis = axisOf(timeline, now);
  const matches = matcher(choice("find"));
  const found = lanes.filter((lane) => matches(lane.replica, lane.state, lane.node));
  if (found.length > PAGE_LANES) {
    const rank = (lane) =>
      lane.replica === culprit ? 0 : isTroubled(lane) ? 1 : lane.marks.length ? 2 : lane.state in TONES ? 4 : 3;
    found.sort((a, b) => rank(a) - rank(b));
  }
  if (lanes.length && !found.length) return render($("timeline"), empty("No replica matches"));
  const [shown, pager] = paged(found, PAGE_LANES);
  const hasWords = lanes.some((lane) => lane.said);
  const hasGone = shown.some((lane) => lane.gone.length);

  const row = (lane) => h("tr", { "data-key": lane.replica },
    h("td", {}, chooser({ replica: lane.replica }, { class: "plain row-link", title: "Show its logs" }, lane.replica)),
    h("td", { title: lane.state }, stateBadge(lane.state || (knowsPods ? "No pod" : "Not known"), toneOf(lane))),
    h("td", { class: "quiet minor", title: lane.node }, lane.node),
    h("td", {}, picture(axis, lane.spans, lane.marks, lane.gone.flatMap((gone) => within(timeline.spans, gone, now)))),
    hasWords && h("td", { class: "said minor", title: lane.said }, lane.said),
  );
  const column = (title, style) => h("th", { scope: "col", class: style }, title);
  render($("timeline"), h("div", { class: "card" },
    h("table", { class: "lanes" },
      h("thead", {}, h("tr", {},
        column("Replica", "replica"), column("State", "status"), column("Node", "node minor"),
        column(ticks(axis)), hasWords && column("Last output or event", "words minor"),
      )),
      h("tbody", {},
        h("tr", { class: "whole", "data-key": "" },
          h("td", { colspan: 2 }, "Whole job"), h("td", { class: "minor" }),
          h("td", {}, picture(axis, timeline.spans, timeline.marks, [])), hasWords && h("td", { class: "minor" }),
        ),
        shown.map(row),
      ),
    ),
    legend(hasGone, attempts[0]?.number > 0 && attempts[0].number),
    pager,
  ));
}

// The pod's state and output are those of the present attempt. Of an earlier one only failures are known.
function laneIn({ number, end }, lane, failures) {
  const failure = failures.findLast((each) => each.attempt === number && each.replica === lane.replica);
  const node = failure?.node || (lane.since !== null && lane.since < end - 1 ? lane.node : "");
  const state = !failure ? "Ended" : failure.reason === "ReplicaFailed" ? "Failed" : failure.reason;
  return { ...lane, state, node, said: failure?.said };
}

function tookPart({ replicas }, { role, number }) {
  return !Object.keys(replicas).length || number < (replicas[role] ?? 0);
}

const isTroubled = (lane) => ["failed", "stuck"].includes(toneOf(lane));

function toneOf({ state, marks }) {
  if (Object.hasOwn(TONES, state)) return TONES[state];
  return CALM.test(state) ? "idle" : marks.length ? "failed" : "stuck";
}

function axisOf({ attempts, spans, marks, lanes }, now) {
  let [start, end] = [Infinity, -Infinity];
  const chosen = attempts.find(({ number }) => `${number}` === choice("attempt"));
  if (chosen) [start, end] = [Math.floor(chosen.start), chosen.end ?? now];
  for (const lane of chosen ? [] : [{ spans, marks }, ...lanes]) {
    for (const [, from, to] of lane.spans) [start, end] = [Math.min(start, from), Math.max(end, to ?? now)];
    for (const [time] of lane.marks) [start, end] = [Math.min(start, time), Math.max(end, time)];
  }
  if (start === Infinity) start = end = now;
  end = Math.max(end, start + 1);
  const at = (time) => (100 * (time - start)) / (end - start);
  return { start, end, now, at };
}

function within(spans, [start, end], now) {
  return spans
    .filter(([, from, to]) => from < end && (to ?? now) > start)
    .map(([phase, from, to]) => [phase, Math.max(from, start), Math.min(to ?? now, end)]);
}

const percent = (value) => `${value.toFixed(2)}%`;

function ticks({ start, end }) {
  const isRecent = new Date(start * 1000).toDateString() === new Date().toDateString();
  const label = isRecent ? clock : dayAndMinute;
  return h("div", { class: "ticks" }, h("span", {}, label(start)), h("span", {}, `← ${duration(end - start)} →`), h("span", {}, label(end)));
}

function picture(axis, spans, marks, borrowed) {
  const told = [];
  const title = (text) => (told.push(text), svg("title", {}, text));
  const bar = (isOwn) => ([phase, from, to]) => {
    const [left, right] = [Math.max(0, axis.at(from)), Math.min(100, axis.at(to ?? axis.now))];
    if (right < left) return null;
    const text = `${isOwn ? "" : "The job was "}${phase} from ${dayAndClock(from)} for ${duration((to ?? axis.now) - from)}`;
    const [y, height] = isOwn ? [3, 12] : [7, 4];
    // A start of seconds must still show beside a run of days.
    const width = percent(Math.max(0.4, right - left));
    return svg("rect", { class: isOwn ? phase : `${phase} gone`, x: percent(left), width, y, height }, title(text));
  };
  const cross = ([time, text]) =>
    time >= axis.start && time <= axis.end &&
    svg("svg", { x: percent(axis.at(time)), y: 9, class: "mark" },
      svg("circle", { r: 7 }), svg("path", { d: "M-2.6-2.6l5.2 5.2m0-5.2l-5.2 5.2" }), title(`${dayAndClock(time)}: ${text}`));
  // The longest first, so that none hides a short one.
  const length = ([, from, to]) => (to ?? axis.now) - from;
  const ordered = (some) => some.toSorted((a, b) => length(b) - length(a));
  const parts = [ordered(borrowed).map(bar(false)), ordered(spans).map(bar(true)), marks.map(cross)];
  return svg("svg", { class: "lane", role: "img", "aria-label": told.join("; ") || "Nothing is recorded" }, parts);
}

function legend(hasGone, firstKept) {
  const item = (style, text) => h("span", {}, h("i", { class: style }), text);
  return h("p", { class: "foot legend" },
    item("waiting", "Waiting"), item("starting", "Starting"), item("running", "Running"), item("failure", "Failed"),
    hasGone && item("running gone", "Its own times are gone: the whole job's"),
    firstKept && h("span", {}, `The times before attempt ${firstKept} are not kept.`),
  );
}
