// Making and updating elements. Strings only ever become text nodes or attribute values.

export const $ = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that focus and selected text outlive an update.
export function render(parent, ...children) {
  morphChildren(parent, h("div", {}, ...children));
}

const keyOf = (node) => node.dataset?.key;

function morphChildren(parent, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  const loose = [];
  for (const node of [...parent.childNodes]) {
    if (keyOf(node) === undefined) loose.push(node);
    else if (keys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  const nodes = wanted.map((fresh) => {
    const old = keyOf(fresh) === undefined ? loose.shift() : keyed.get(keyOf(fresh));
    if (old?.nodeName === fresh.nodeName) return morph(old, fresh);
    old?.remove();
    return fresh;
  });
  for (const node of loose) node.remove();
  const focused = document.activeElement;
  nodes.forEach((node, position) => {
    const there = parent.childNodes[position] ?? null;
    if (node !== there) parent.insertBefore(node, there);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
  return old;
}

export function renderOptions(select, options, chosen) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  render(select, all.map(([value, label]) => h("option", { value, "data-key": value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

export const stateBadge = (state, tone) => h("span", { class: `state ${tone}` }, state);

export const empty = (title, ...text) =>
  h("div", { class: "card empty" }, h("h2", {}, title), h("p", {}, text));

// A page's choices live in its address, so that it can be reloaded and bookmarked.
export const choice = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function choose(changes, isStep = false) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  const search = query.size ? `?${query}` : "";
  if (search !== location.search) history[isStep ? "pushState" : "replaceState"](null, "", location.pathname + search);
}

// A button with `data-choose` makes the choices that it names.
export const chooser = (changes, attributes, ...children) =>
  h("button", { type: "button", "data-choose": JSON.stringify(changes), ...attributes }, children);

export function onChoice(controls, redraw, resetPage = controls) {
  const fill = () => controls.forEach((id) => ($(id).value = choice(id)));
  addEventListener("popstate", () => (fill(), redraw({})));
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-choose]");
    if (!button || button.ariaDisabled === "true") return;
    const changes = JSON.parse(button.dataset.choose);
    choose(changes, true); // Back undoes it
    fill();
    redraw(changes);
  });
  fill();
  for (const id of controls) {
    $(id).addEventListener("input", () => {
      choose({ [id]: $(id).value, ...(resetPage.includes(id) && { page: "" }) });
      redraw({});
    });
  }
}

// The chosen page of the items, and the buttons that lead to the others.
export function paged(items, size) {
  const last = Math.ceil(items.length / size);
  const page = Math.max(1, Math.min(last, parseInt(choice("page")) || 1));
  const shown = items.slice((page - 1) * size, page * size);
  const step = (to, label) =>
    chooser({ page: to > 1 ? to : "" }, { "aria-disabled": `${to < 1 || to > last}` }, label);
  const from = (page - 1) * size;
  const range = `${from + 1}–${from + shown.length} of ${items.length.toLocaleString("en")}`;
  const buttons = [step(page - 1, "Previous"), step(page + 1, "Next")];
  return [shown, last > 1 && h("nav", { class: "foot pager", "aria-label": "Pages" }, h("span", {}, range), buttons)];
}

export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    const text = words.length ? texts.join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

export const meter = (percent) =>
  svg("svg", { class: "meter", "aria-hidden": "true" }, svg("rect", { width: `${percent}%`, height: "100%" }));

// The list's address and place, as it was left in this tab.
export const lastList = () => JSON.parse(sessionStorage.getItem("list") ?? '{"search": ""}');
