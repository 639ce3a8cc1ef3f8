// "Why this offer?": a trial decision, put into words.

import { post } from "./calls.js";
import { byId, finding, html, meter, muted, named, show } from "./dom.js";
import { amount, chance, count, rate } from "./format.js";
import { sentence } from "./words.js";

const RANKED = 5, NAMED = 6;
const CAUSES = {
  paused: "paused",
  retired: "retired",
  no_actions: "no action is active",
  other_channel: "it is on another channel",
  unknown_action: "there is no such action",
  holdout: "the customer is in the holdout group, which gets no offers",
  suppressed: "the customer has opted out, has taken it, or keeps ignoring it",
  not_started: "not started yet",
  ended: "ended",
  ineligible: "the customer is not eligible",
  reach_cap: "still maturing, and the customer is outside its audience",
  budget: "the budget is used up",
  min_propensity: "the draw was below its minimum propensity",
  contact_limit: "the customer is at the contact limit",
};
const HINTS = { number: "a number", boolean: "yes or no", list: "gold, savings" };

const box = byId("explanation"), form = byId("why-form");
let current, about, latest = 0;

// An answer holds only for the channel and the catalogue that it was asked under.
export function drawWhy({ version, settings }, channel) {
  if (!channel) return;
  current = { channel: channel.name, policy: settings.policy, isOutbound: channel.direction === "outbound" };
  if (about !== (about = `${version} ${channel.name}`)) answer(++latest);
  show(byId("why-attributes"), channel.fields.map(([name, kind]) =>
    html("label", { "data-key": name }, named(name), html("input", { "data-attribute": name, "data-kind": kind, placeholder: HINTS[kind] ?? "" }))));
  show(byId("why-names"), channel.rows.map((row) => html("option", { value: row.action_id })));
  show(byId("why-note"), "Try a customer on this channel. Nothing is sent or charged, and what you type is not stored.",
    current.isOutbound && " To check a contact limit, a hash of the customer's id goes through Kafka.");
}

export function onExplain() {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const turn = ++latest, { channel, policy } = current, offer = form.elements.offer.value.trim();
    answer(turn, muted("Deciding…"));
    try {
      const request = { request_id: "why", customer_id: form.elements.customer.value.trim(), channel, attributes: attributes() };
      const decision = await post("why", { ...request, limit: RANKED });
      const alone = offer && (await post("why", { ...request, candidates: [offer], baseline: offer }));
      answer(turn, alone && aboutOne(offer, alone, decision), chosen(decision, policy), excluded(decision));
    } catch (error) {
      answer(turn, finding("bad", `${sentence(error.message)}.`));
    }
  });
}

function answer(turn, ...parts) {
  if (turn === latest) box.replaceChildren(html("div", {}, parts));
}

function attributes() {
  const given = [...form.querySelectorAll("[data-attribute]")].filter((input) => input.value.trim());
  return Object.fromEntries(given.map(({ dataset, value }) => [dataset.attribute, typed(value.trim(), dataset)]));
}

function typed(text, { attribute, kind }) {
  const truth = { yes: true, true: true, no: false, false: false }[text.toLowerCase()];
  if (kind === "list") return text.split(/\s*[,;]\s*/);
  if (kind === "text") return text;
  if (kind !== "boolean" && Number.isFinite(Number(text))) return Number(text);
  if (kind !== "number" && typeof truth === "boolean") return truth;
  if (kind === "any") return text;
  throw new Error(`${attribute} must be ${HINTS[kind]}`);
}

function aboutOne(name, { actions: [offer], excluded, failed, reason }, { actions }) {
  const code = (Object.hasOwn(excluded, name) && excluded[name]) || reason;
  if (code) return finding("warn", html("b", {}, named(name)), ` cannot be offered: ${CAUSES[code] ?? code}`, code === "ineligible" && ` (${failed[name]})`, ".");
  const place = actions.findIndex((own) => own.action_id === name) + 1;
  return finding("", html("b", {}, named(name)), ` is allowed, with an expected response of ${rate(offer.propensity)}. `,
    actions.length && (place ? `It ranks number ${place} here. ` : "Others rank above it here. "), reasons(offer));
}

function chosen({ actions, reason, group, shadow }, policy) {
  if (group === "baseline") {
    return finding("warn", "This customer is in the baseline group, and gets what your old rules give. ", shadow && ["The engine would choose ", named(shadow), "."]);
  }
  if (reason) return finding("warn", `No offer: ${CAUSES[reason] ?? reason}.`);
  const top = Math.max(...actions.map((offer) => offer.priority)) || 1;
  const ranking = actions.map((offer) => {
    const { action_id: name, propensity, sampled_propensity: draw, priority } = offer, worth = amount(priority / (draw || 1));
    const weighed = worth === "1" ? "" : ` × worth ${worth} = ${amount(priority)}`;
    return html("li", {}, named(name), muted(`expected ${rate(propensity)}, drew ${rate(draw)}${weighed}`), meter(priority / top), muted(reasons(offer)));
  });
  return [
    finding("good", html("b", {}, named(actions[0].action_id)), ` would be offered. ${how(group, policy)} It comes first ${chance(actions[0].probability)} of the time.`),
    html("ol", { class: "ranking" }, ranking),
  ];
}

const reasons = ({ because }) =>
  (because ?? []).map(({ attribute, lift }) => `${attribute} ${lift > 1 ? "raises" : "lowers"} the odds ×${lift.toFixed(2)}`).join(", ");

function how(group, policy) {
  if (group === "control") return "This customer is in the control group, so it was picked at random.";
  if (policy === "random") return "The policy picks at random.";
  if (policy === "epsilon-greedy") return "The policy mostly picks the best observed rate, and sometimes at random.";
  return "A rate was drawn for each allowed action, and this one ranked first.";
}

function excluded({ excluded, failed }) {
  const byCause = Map.groupBy(Object.entries(excluded ?? {}), ([, code]) => code);
  const lists = [...byCause].map(([code, entries]) =>
    html("details", { open: entries.length <= NAMED && "" },
      html("summary", {}, `${sentence(CAUSES[code] ?? code)} (${count(entries.length)})`),
      html("ul", {}, entries.map(([name]) => html("li", {}, named(name), code === "ineligible" && muted(` ${failed[name]}`))))));
  return lists.length && [html("h3", {}, "Ruled out"), lists];
}
