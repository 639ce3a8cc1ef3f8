// Building elements. Text is only ever added as text, so no name can become markup.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const muted = (...text) => html("small", { class: "muted" }, text);

export const named = (name) => html("bdi", {}, name);

export const finding = (kind, ...text) => html("p", { class: `finding ${kind}` }, text);

export const facts = (entries) =>
  html("dl", { class: "facts" }, entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

export const meter = (share) =>
  svg("svg", { class: "meter", "aria-hidden": true }, svg("rect", { width: `${Math.min(share, 1) * 100}%`, height: "100%" }));

// Gives the parent these children, and touches only what differs. So the focus, a selection and typed text all
// survive, and a screen reader does not hear an alert again. An element with `data-key` is followed when it moves.
export function show(parent, ...children) {
  const wanted = nodes(children), keys = new Set(wanted.map(keyOf)), keyed = new Map();
  for (const old of [...parent.children].filter(keyOf)) keys.has(keyOf(old)) ? keyed.set(keyOf(old), old) : old.remove();
  wanted.forEach((node, n) => {
    const here = parent.childNodes[n];
    const old = keyOf(node) ? keyed.get(keyOf(node)) : here?.nodeName === node.nodeName && !keyOf(here) && here;
    const kept = old ? updated(old, node) : node;
    if (kept !== here) parent.insertBefore(kept, here ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function updated(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data && !isSelected(old)) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  show(old, ...node.childNodes);
  return old;
}

const isSelected = (text) => !getSelection().isCollapsed && getSelection().containsNode(text, true);

const keyOf = (node) => node.dataset?.key;

const nodes = (children) =>
  children.flat(Infinity).filter(Boolean).map((child) => (child instanceof Node ? child : new Text(child)));

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== false) element.setAttribute(name, value);
  element.append(...nodes(children));
  return element;
}
