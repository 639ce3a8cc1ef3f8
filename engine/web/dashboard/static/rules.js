// The editor's list of rules. One that the visitor has not touched is saved exactly as it was.

import { byId, html } from "./dom.js";

const OPERATORS = {
  "=": "is", "!=": "is not", ">=": "is at least", ">": "is over", "<=": "is at most", "<": "is under",
  in: "is one of", not_in: "is none of", contains: "holds any of", not_contains: "holds none of",
  present: "is known", missing: "is not known",
};
const KINDS = { string: "text", number: "number", boolean: "yes or no" };
const ORDERED = [">=", ">", "<=", "<"], HOLDING = ["contains", "not_contains"], WITHOUT_VALUE = ["present", "missing"];
const list = byId("rule-list"), untouched = new WeakMap();

// `worded` has each condition in words, for those that nest and so have no line of fields.
export function showRules(conditions, worded) {
  list.replaceChildren(...conditions.map((condition, n) => {
    const line = condition.op ? fields(condition) : html("li", {}, html("p", {}, worded[n]), remover());
    untouched.set(line, condition);
    return line;
  }));
}

export const readRules = () => [...list.children].map((line) => untouched.get(line) ?? conditionOf(line));

function fields({ attribute, op, value }) {
  const values = [value ?? []].flat(), text = values.map((own) => (typeof own === "boolean" ? (own ? "yes" : "no") : own)).join(", ");
  const line = html("li", {},
    html("input", { "aria-label": "Attribute", placeholder: "age", value: attribute, required: "", maxlength: 256 }),
    choice("Comparison", OPERATORS, op),
    html("input", { "aria-label": "Compared with", value: text, required: "" }),
    choice("Kind of value", KINDS, values.length ? typeof values[0] : "string"),
    remover());
  adapt(line);
  return line;
}

function adapt({ children: [, { value: op }, value, kind] }) {
  value.hidden = value.disabled = WITHOUT_VALUE.includes(op);
  kind.hidden = [...WITHOUT_VALUE, ...ORDERED, ...HOLDING].includes(op);
}

function conditionOf({ children }) {
  const [attribute, op, text, chosen] = [...children].map((field) => field.value.trim());
  if (WITHOUT_VALUE.includes(op)) return { attribute, op };
  const kind = ORDERED.includes(op) ? "number" : HOLDING.includes(op) ? "string" : chosen;
  const typed = (item) => {
    const value = { string: item, number: Number(item), boolean: { yes: true, no: false }[item.toLowerCase()] }[kind];
    if (!item || typeof value !== kind || (kind === "number" && !Number.isFinite(value))) {
      throw new Error(`the rule on ${attribute} needs ${kind === "number" ? "a number" : KINDS[kind]}, and has “${item}”`);
    }
    return value;
  };
  const isList = ["in", "not_in", ...HOLDING].includes(op);
  return { attribute, op, value: isList ? text.split(/\s*[,;]\s*/).map(typed) : typed(text) };
}

const choice = (label, options, chosen) =>
  html("select", { "aria-label": label }, Object.entries(options).map(([value, text]) => html("option", { value, selected: value === chosen && "" }, text)));

const remover = () => html("button", { type: "button", "aria-label": "Remove this rule" }, "Remove");

byId("add-rule").addEventListener("click", () => list.appendChild(fields({ attribute: "", op: "=" })).firstChild.focus());
list.addEventListener("input", ({ target }) => {
  const line = target.closest("li"), [, , value, kind] = line.children;
  // Until the visitor says otherwise, what looks like a number in a new rule is one.
  if (untouched.delete(line) || target === kind) kind.dataset.chosen = true;
  if (!kind.dataset.chosen) kind.value = /^-?(0|[1-9]\d*)(\.\d+)?\s*([,;]|$)/.test(value.value) ? "number" : /^(yes|no)$/i.test(value.value) ? "boolean" : "string";
  adapt(line);
});
list.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  target.closest("li").remove();
  byId("add-rule").focus();
});
