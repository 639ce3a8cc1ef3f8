// What needs attention, and behind it the lag, the workers and the dead letters.

import { byId, facts, finding, html, muted, show } from "./dom.js";
import { count, duration } from "./format.js";
import { sentence, withCode } from "./words.js";

const OLD_MS = 45_000, BEHIND_MS = 20_000, LISTED = 5;
const ROLES = { learn: "Learning", train: "Personal model", decide: "Deciding", outbound: "Outbound" };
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

// Why the figures cannot be trusted to be current, if that is so. `silence` is the time since they came.
export function outOfDate({ failure, status, status_age_ms: age }, silence) {
  if (failure) return "the engine cannot reach Kafka";
  if (!status) return null;
  if (!status.workers.learn) return "no worker is learning";
  if (status.beliefs_age_ms > BEHIND_MS) return `learning is ${duration(status.beliefs_age_ms)} behind`;
  return age + silence > OLD_MS && `the last check was ${duration(age + silence)} ago`;
}

export function drawHealth(state, silence, trouble) {
  const status = state?.status, problems = status?.problems ?? [], warnings = [...(state?.refusals ?? []), ...(status?.warnings ?? [])];
  const [kind, verdict] = trouble ? ["bad", trouble]
    : problems.length ? ["bad", "Needs attention"]
    : warnings.length ? ["warn", warnings.length > 1 ? "Warnings" : "Warning"]
    : status ? ["good", "Healthy"] : ["", "Checking"];
  byId("verdict").className = `pill ${kind}`;
  show(byId("verdict"), verdict);

  const all = [...problems.map((own) => finding("bad", withCode(own.detail))), ...warnings.map((own) => finding("warn", withCode(own.detail)))];
  const more = all.length > LISTED && html("details", {}, html("summary", {}, `${count(all.length - LISTED)} more`), all.slice(LISTED));
  byId("attention").hidden = !all.length;
  show(byId("needs"), all.slice(0, LISTED), more);
  show(byId("checked"), status ? `Checked ${duration(state.status_age_ms + silence)} ago.` : "Checking…");
  show(byId("findings"), status && details(status));
}

function details({ lag, beliefs_age_ms: age, workers, dead_letters: letters, older_dead_letters: older }) {
  const keepingUp = [
    ["Beliefs behind by", age === null ? "–" : duration(age)],
    ...Object.entries(lag).map(([topic, waiting]) => [`${sentence(topic)} waiting`, count(waiting)]),
  ];
  const causes = Object.entries(letters).sort((a, b) => b[1] - a[1]);
  const refused = causes.map(([code, total]) => [CAUSES[code] ?? code, count(total)]);
  if (older) refused.push(["Older ones", `about ${count(older)}`], ["In all", `about ${count(causes.reduce((sum, [, total]) => sum + total, older))}`]);
  const roles = Object.entries(workers).map(([role, number]) => [ROLES[role], count(number)]);
  return html("div", { class: "columns" }, list("Lag", keepingUp), list("Workers in each role", roles), list("Refused messages", refused));
}

const list = (title, entries) => html("div", {}, html("h3", {}, title), entries.length ? facts(entries) : muted("None."));
