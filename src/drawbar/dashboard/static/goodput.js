// Where a job's time went, as one bar. The page counts the present activity on by itself.

import { h, svg } from "./dom.js";
import { duration } from "./wording.js";

const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

function gpuHours(seconds) {
  const hours = seconds / 3600;
  const text = hours < 0.05 ? "<0.1" : hours.toLocaleString("en", { maximumFractionDigits: hours < 100 ? 1 : 0 });
  return `${text} GPU-hour${text === "1" ? "" : "s"}`;
}

export function goodput({ seconds, gpuSeconds, activity, gpus, asOf, note }, time) {
  const since = Math.max(0, Math.floor(time - Date.parse(asOf) / 1000));
  let age = 0;
  const parts = Object.keys(seconds).map((name) => {
    const more = name === activity ? since : 0;
    const part = { name, start: age, length: seconds[name] + more, held: gpuSeconds[name] + more * gpus };
    age += part.length;
    return part;
  }).filter((part) => part.length > 0);
  const width = (length) => `${(100 * length) / age}%`;
  return age > 0 && h("section", { class: "goodput", "aria-labelledby": "goodput-title" },
    h("div", { class: "tools" }, h("h2", { id: "goodput-title" }, "Where the time went")),
    h("div", { class: "card" },
      svg("svg", { "aria-hidden": "true" },
        parts.map(({ name, start, length }) => svg("rect", { class: name, x: width(start), width: width(length), height: "100%" }))),
      h("dl", {}, parts.map(({ name, length, held }) =>
        h("div", { "data-key": name },
          h("dt", {}, h("i", { class: name }), name),
          h("dd", {}, h("strong", {}, duration(length)), ` ${percent(length / age)}`),
          held > 0 && h("dd", {}, gpuHours(held)),
        ))),
      note && h("p", { class: "quiet" }, note),
    ),
  );
}
