// The engine's names, as a marketer knows them.

import { html } from "./dom.js";
import { count } from "./format.js";

export const STATES = {
  paused: "Paused",
  retired: "Retired",
  not_started: "Not started",
  ended: "Ended",
  budget: "Budget used up",
};

export const PERIODS = { "1h": "an hour", "1d": "a day", "7d": "a week", "30d": "in 30 days" };

const FIELDS = {
  action_id: "Name",
  product_id: "Product",
  eligibility: "Rules",
  starts_at: "Starts",
  ends_at: "Ends",
  "budget.max": "Budget",
  "budget.period": "Budget period",
  min_reach: "First reach",
};

export const fieldName = (field) => FIELDS[field] ?? sentence(field.replace(/[._]/g, " "));

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const budgetLimit = ({ max, period }) => `${count(max)} ${period ? (PERIODS[period] ?? `every ${period}`) : "in all"}`;

// A refusal without the names and paths that only a programmer knows.
export const plain = (detail) =>
  detail
    .replace(/^(action|product) (['"]).*?\2: /, "")
    .replace(/^Expected .* - at `\$\.([\w.]+).*`$/, "`$1` cannot have that value")
    .replace(/`([\w.]+)`/g, (_, field) => fieldName(field).toLowerCase().replace(/^(starts|ends)$/, (word) => `the ${word.slice(0, -1)}`));

// The server puts commands and settings between backticks.
export const withCode = (text) => sentence(text).split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));

// Rows of a field, its old value and its new one.
export const changeList = (changes) =>
  html("ul", { class: "changes" }, changes.map(([field, old, value]) => {
    const shown = (text) => (field.endsWith("_at") && text !== "(none)" ? moment(Date.parse(text)) : text);
    return html("li", {}, html("b", {}, fieldName(field)), " ", old !== "(none)" && [html("del", {}, shown(old)), " → "], html("ins", {}, shown(value)));
  }));

export const moment = (ms) => new Date(ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
