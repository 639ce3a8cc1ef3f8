// Building elements. Text is only ever added as text, so no name can become markup.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const muted = (text) => html("small", { class: "muted" }, text);

export function meter(share) {
  const fill = html("span", {});
  fill.style.width = `${Math.min(share, 1) * 100}%`;
  return html("span", { class: "meter", "aria-hidden": true }, fill);
}

// Screen readers announce each change of an alert, so text that is the same is left alone.
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}
