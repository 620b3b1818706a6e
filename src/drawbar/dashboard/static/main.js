// Chooses the page by its address, and sets up the keys that all pages share.

import { $ } from "./dom.js";
import { showJob } from "./job.js";
import { showList } from "./list.js";
import { keepToken } from "./live.js";

const STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target.matches("input, select");
  const rows = [...document.querySelectorAll("tbody .row-link")];
  const position = rows.indexOf(event.target);
  const isArrow = event.key.startsWith("Arrow");
  let next;
  if (event.key === "/" && !isTyping) next = $("q");
  else if (event.key === "Enter" && event.target.id === "q" && $("jobs")) next = rows[0];
  else if (event.key in STEPS && !isTyping && (position >= 0 || !isArrow)) {
    next = rows[position + STEPS[event.key]];
  }
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

keepToken();
addEventListener("hashchange", keepToken);
addEventListener("keydown", onKey);

const job = location.pathname.split("/").slice(2);
document.querySelector("main").replaceChildren($(job.length ? "job-page" : "list-page").content);
if (job.length) showJob(job);
else showList();
