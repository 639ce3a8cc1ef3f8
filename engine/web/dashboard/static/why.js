// "Why this offer?": a trial decision, put into words.

import { post } from "./calls.js";
import { byId, html, meter, muted } from "./dom.js";
import { amount, count, rate, sentence } from "./format.js";

const RANKED = 5, NAMED = 6;
const CAUSES = {
  paused: "paused",
  no_actions: "no action is active",
  suppressed: "the customer has opted out, has taken it, or keeps ignoring it",
  not_started: "not started yet",
  ended: "ended",
  ineligible: "the customer is not eligible",
  reach_cap: "still maturing, and the customer is outside its audience",
  budget: "the budget is used up",
  min_propensity: "the draw was below its minimum propensity",
  contact_limit: "the customer is at the contact limit",
};

const box = byId("explanation");

export const clearExplanation = () => box.replaceChildren();

export function onExplain(current) {
  byId("why-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const { channel, settings } = current(), fields = event.target.elements;
    box.replaceChildren(html("p", { class: "muted" }, "Deciding…"));
    try {
      const decision = await post("why", {
        request_id: `why-${Math.random()}`,
        customer_id: fields.customer.value,
        channel: channel.name,
        attributes: attributes(fields.attributes.value),
        limit: RANKED,
      });
      box.replaceChildren(...chosen(decision, settings.policy), ...excluded(decision));
    } catch (error) {
      box.replaceChildren(html("p", { class: "finding bad" }, sentence(error.message)));
    }
  });
}

function attributes(text) {
  try {
    return JSON.parse(text.trim() || "null");
  } catch {
    throw new Error('attributes must be JSON, such as {"age": 34, "country": "NL"}');
  }
}

function chosen({ actions, reason, detail, group }, policy) {
  if (!actions.length) return [html("p", { class: "finding warn" }, `No offer: ${detail ?? CAUSES[reason] ?? reason}.`)];
  const top = Math.max(...actions.map((offer) => offer.priority)) || 1;
  const ranking = actions.map(({ action_id: name, propensity, sampled_propensity: draw, priority }) => {
    const worth = amount(priority / (draw || 1));
    const weighed = worth === "1" ? "" : ` × worth ${worth} = ${amount(priority)}`;
    return html("li", {}, html("bdi", {}, name), muted(`expected ${rate(propensity)}, drew ${rate(draw)}${weighed}`), meter(priority / top));
  });
  return [
    html("p", { class: "finding good" }, html("b", {}, html("bdi", {}, actions[0].action_id)), ` would be offered. ${how(group, policy)}`),
    html("ol", { class: "ranking" }, ranking),
  ];
}

function how(group, policy) {
  if (group === "control") return "This customer is in the control group, so it was picked at random.";
  if (policy === "random") return "The policy picks at random.";
  if (policy === "epsilon-greedy") return "The policy mostly picks the best observed rate, and sometimes at random.";
  return "A rate was drawn from each allowed action's belief, and this one ranked first. Asking again draws again.";
}

function excluded(decision) {
  const byCause = Map.groupBy(Object.entries(decision.excluded ?? {}), ([, code]) => code);
  const lines = [...byCause].map(([code, entries]) => {
    const names = entries.slice(0, NAMED).flatMap(([name], n) => [n ? ", " : "", html("bdi", {}, name)]);
    const more = entries.length > NAMED && ` and ${count(entries.length - NAMED)} more`;
    return html("p", {}, html("b", {}, `${sentence(CAUSES[code] ?? code)}: `), names, more);
  });
  return lines.length ? [html("h3", {}, "Ruled out"), ...lines] : [];
}
