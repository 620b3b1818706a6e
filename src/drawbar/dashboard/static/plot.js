// How far training has come, and a plot of one metric with a line for each attempt.

import { choice, chooser, h, meter, svg } from "./dom.js";
import { clock, dayAndClock, dayAndMinute, duration } from "./wording.js";

const COLOURS = 4; // in plot.css
const LOG_RATIO = 100; // values that span more get a logarithmic axis

const whole = (number) => number.toLocaleString("en");
const percent = (value) => `${value.toFixed(2)}%`;

function brief(value) {
  const rounded = Number(value.toPrecision(4));
  return rounded && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e6) ? rounded.toExponential() : `${rounded}`;
}

export function progress({ done, percent: share, left, inEpoch, step, totalSteps, time, latest, series }, tone, now) {
  const [name, points] = series.find(([each]) => each === choice("metric")) ?? series[0] ?? [];
  const values = new Map(latest);
  const plotted = new Set(series.map(([each]) => each));
  const facts = [
    left && `${left} left${inEpoch ? " in it" : ""}`,
    totalSteps && share < 100 && `step ${whole(step)} of ${whole(totalSteps)}`,
    ...latest.filter(([each]) => !plotted.has(each)).map((pair) => pair.join(" ")),
    `reported ${duration(now - time, 1)} ago`,
  ];
  const chip = ([each]) =>
    chooser({ metric: each }, { "aria-pressed": `${each === name}` }, each, " ", h("span", { class: "count" }, values.get(each)));
  return h("section", { class: "training" },
    h("div", { class: "tools" }, h("h2", {}, "Progress")),
    h("div", { class: "card" },
      h("div", { class: `far ${tone}` },
        h("p", {}, done && h("strong", {}, done), h("span", { class: "quiet" }, facts.filter(Boolean).join(" · "))),
        share !== null && meter(share),
      ),
      name && [h("div", { class: "chips", role: "group", "aria-label": "Metric" }, series.map(chip)), plot(name, points)],
    ),
  );
}

// Round numbers that cover the values.
function evenTicks(least, most, isWhole) {
  const rough = (most - least || Math.abs(most) || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999) * power, isWhole ? 1 : 0);
  const first = Math.floor(least / gap);
  const count = Math.max(1, Math.ceil(most / gap) - first);
  return Array.from({ length: count + 1 }, (_, n) => (first + n) * gap);
}

// `at` gives a value's place in percent.
function scale(ticks, label, measure = (value) => value) {
  const [from, to] = [measure(ticks[0]), measure(ticks.at(-1))];
  return { ticks, label, at: (value) => (100 * (measure(value) - from)) / (to - from) };
}

function verticalScale(values) {
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  if (least <= 0 || most / least < LOG_RATIO) return scale(evenTicks(least, most), brief);
  const powers = evenTicks(Math.log10(least), Math.log10(most), true);
  return { ...scale(powers.map((power) => 10 ** power), brief, Math.log10), isLogarithmic: true };
}

function plot(name, raw) {
  // By step, an attempt that resumed from a checkpoint begins where that was saved.
  const isByStep = raw.every(([, , step]) => step !== null);
  const points = raw.map(([attempt, time, step, value]) => ({ attempt, time, step, value, x: isByStep ? step : time }));
  const [first, last] = [Math.min(...points.map(({ x }) => x)), Math.max(...points.map(({ x }) => x))];
  const across = isByStep
    ? scale(evenTicks(first, last, true), whole)
    : scale([first, Math.max(last, first + 1)], last - first > 86400 ? dayAndMinute : clock);
  const up = verticalScale(points.map(({ value }) => value).filter((value) => value !== null));
  const place = ({ x, value }) => [across.at(x), value === null ? 0 : 100 - up.at(value)];
  const colour = (attempt) => `colour-${attempt % COLOURS}`;

  const lines = [];
  points.forEach((point, index) => {
    const before = points[index - 1];
    const goesOn = before?.attempt === point.attempt && before.x <= point.x && before.value !== null;
    if (point.value !== null) goesOn ? lines.at(-1).push(point) : lines.push([point]);
  });
  const line = (some) => svg("polyline", { class: colour(some[0].attempt), points: some.map(place).join(" ") });
  const dot = (point) => {
    const [cx, cy] = place(point).map(percent);
    const { attempt, time, step, value } = point;
    const told = `${name} ${value ?? "not a number"}${step === null ? "" : ` at step ${whole(step)}`}, attempt ${attempt}, ${dayAndClock(time)}`;
    return svg("circle", { class: value === null ? "nan" : colour(attempt), cx, cy, r: value === null ? 4 : 2.5 }, svg("title", {}, told));
  };
  const level = (tick) => {
    const y = percent(100 - up.at(tick));
    return [svg("line", { x2: "100%", y1: y, y2: y }), svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, up.label(tick))];
  };
  const under = (tick, index, all) => {
    const anchor = !index ? "start" : index === all.length - 1 ? "end" : "middle";
    return svg("text", { x: percent(across.at(tick)), y: "100%", dy: 18, "text-anchor": anchor }, across.label(tick));
  };
  const attempts = [...new Set(points.map(({ attempt }) => attempt))];
  const item = (style, text) => h("span", {}, h("i", { class: style }), text);
  const ends = `from ${points[0].value ?? "not a number"} to ${points.at(-1).value ?? "not a number"}`;
  return [
    h("div", { class: "plot" }, svg("svg", { role: "img", "aria-label": `${name}, ${ends}` },
      up.ticks.map(level), across.ticks.map(under),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, lines.map(line)),
      points.map(dot),
    )),
    h("p", { class: "foot legend" },
      h("span", {}, `${name} by ${isByStep ? "step" : "time"}${up.isLogarithmic ? ", on a logarithmic scale" : ""}`),
      attempts.length > 1 && attempts.slice(-COLOURS).map((attempt) => item(colour(attempt), `Attempt ${attempt}`)),
      attempts.length > COLOURS && h("span", {}, "Earlier attempts repeat these colours."),
      points.some(({ value }) => value === null) && item("failure", "NaN or infinite"),
    ),
  ];
}
