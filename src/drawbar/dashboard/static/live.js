// The connection to `drawbar dashboard`, and what the page says when it or the cluster is away.

import { $, h, render } from "./dom.js";

const BAD_TOKEN = 4401;
const RETRY_MS = 1500;

// Storage belongs to this port alone, and lets a link open in a new tab.
export function keepToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.search);
}

// Calls `handlers[message.type]`, and connects again until the function that it returns is called.
export function listen(request, handlers) {
  let socket, timer;
  const open = () => {
    socket = new WebSocket(`ws://${location.host}/live`);
    socket.onopen = () =>
      socket.send(JSON.stringify({ ...request, token: localStorage.getItem("token") ?? "" }));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      handlers[message.type]?.(message);
    };
    socket.onclose = ({ code }) => {
      timer = setTimeout(open, RETRY_MS);
      handlers.closed?.(code === BAD_TOKEN);
    };
  };
  open();
  return () => {
    clearTimeout(timer);
    socket.onmessage = socket.onclose = null;
    socket.close();
  };
}

// Like `listen`, for a request that is not repeated. `end` gets an error unless it was answered.
export function ask(request, handlers) {
  const end = (message) => (stop(), handlers.end(message));
  const stop = listen(request, { ...handlers, end, closed: () => end({ error: "the dashboard has stopped" }) });
  return stop;
}

export function showScope({ origin, namespace }) {
  render($("scope"), `${origin} · ${namespace ? `namespace ${namespace}` : "all namespaces"}`);
}

export function showTrouble(pulse, title, ...text) {
  $("pulse").className = `state ${title ? "stuck" : "running"}`;
  render($("pulse"), pulse);
  render($("alert"), title && h("p", {}, h("strong", {}, title), " ", text));
}

export function showStale(stale) {
  if (!stale) return showTrouble("Live");
  const why = h("span", { class: "detail" }, stale);
  showTrouble("Out of date", "Cannot read from the cluster.", "This is the last that was seen; Drawbar keeps trying.", why);
}

export function showClosed(isRefused) {
  const command = h("code", {}, "drawbar dashboard");
  if (isRefused) {
    showTrouble("Locked", "This page needs its token.", "Open the whole address that ", command, " printed. It is new at each start.");
  } else {
    showTrouble("Out of date", "The dashboard has stopped.", "Run ", command, " again, and open the address that it prints.");
  }
}
