// Health, lag and dead letters.

import { byId, html, say } from "./dom.js";
import { count, duration, sentence } from "./format.js";

const CAUSES = {
  not_json: "Not JSON",
  invalid: "Missing or wrong field",
  too_large: "Too large",
  too_deep: "Nested too deeply",
  bad_time: "Impossible time",
  unknown_action: "Unknown action",
  conflict: "Conflicts with the catalogue",
  too_many_actions: "Catalogue full",
  input_lost: "Deleted before it was read",
};

export function drawVerdict(kind, text) {
  byId("verdict").className = `pill ${kind}`;
  say(byId("verdict"), text);
}

export function drawHealth({ status, status_age_ms: age, failure }) {
  if (failure || status?.problems.length) drawVerdict("bad", "Needs attention");
  else if (status?.warnings.length) drawVerdict("warn", status.warnings.length > 1 ? "Warnings" : "Warning");
  else drawVerdict(status ? "good" : "", status ? "Healthy" : "Checking");

  const note = html("p", { class: "muted" }, status ? `Checked ${duration(age)} ago.` : "Checking…");
  byId("findings").replaceChildren(note, ...(status ? details(status) : []));
}

function details({ problems, warnings, lag, beliefs_age_ms: age, workers, dead_letters: letters }) {
  const finding = (kind) => ({ detail }) => html("p", { class: `finding ${kind}` }, sentence(detail));
  const causes = Object.entries(letters).sort((a, b) => b[1] - a[1]);
  const keepingUp = [
    ["Beliefs behind by", age === null ? "–" : duration(age)],
    ...Object.entries(lag).map(([topic, waiting]) => [`${sentence(topic)} waiting`, count(waiting)]),
    ["Workers", count(Math.max(...Object.values(workers)))],
  ];
  const refused = causes.map(([code, total]) => [[CAUSES[code] ?? "", " ", html("code", {}, code)], count(total)]);
  return [
    ...problems.map(finding("bad")),
    ...warnings.slice(0, 10).map(finding("warn")),
    html("div", { class: "columns" }, list("Lag", keepingUp), list("Dead letters", refused)),
  ];
}

function list(title, entries) {
  const lines = entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  const content = lines.length ? html("dl", { class: "facts" }, lines) : html("p", { class: "muted" }, "None.");
  return html("div", {}, html("h3", {}, title), content);
}
