// The page of one action or product.

import { get } from "./calls.js";
import { byId, facts, html, muted, named, show } from "./dom.js";
import { figure } from "./figures.js";
import { amount, count, money, rate } from "./format.js";
import { likesPicture, trendChart } from "./pictures.js";
import { switchButton } from "./switches.js";
import { actionLink, budgetUse, stateLabel } from "./table.js";
import { address } from "./view.js";
import { budgetLimit, changeList, moment, sentence } from "./words.js";

let historyIsFor;

// The days and the personal model come with the first `status`.
export function drawDetail(detail, { version, status }) {
  const { subject: { kind, name }, definition, rows, totals, trend } = detail, row = kind === "action" && rows[0];
  show(byId("subject"), named(name));
  show(byId("subject-note"), row ? [`${sentence(definition.direction)} action on `, named(definition.channel)] : "Product", " ",
    stateLabel(row || { state: definition.status === "active" ? "offered" : definition.status, status: definition.status }));
  show(byId("subject-switch"), switchButton(kind, name, definition.status));
  show(byId("subject-figures"),
    row.belief ? figure("Expected response, over all customers", rate(row.belief.propensity), `95% interval ${rate(row.belief.low)} to ${rate(row.belief.high)}`)
      : figure("Actions", count(detail.actions), "on all channels"),
    figure("Impressions", count(totals.impressions), "since it began"),
    figure("Positives", count(totals.positives), totals.impressions ? `${rate(totals.positives / totals.impressions)} of impressions` : "None yet"),
    figure("Value", status ? money(trend.value, "auto") : "…", "as its responses stated"));
  show(byId("trend"), status ? trendChart(trend, byId("trend").clientWidth) : muted("Reading…"));
  show(byId("terms"), facts(terms(detail, row).filter(([, value]) => value)));
  byId("members-card").hidden = Boolean(row);
  show(byId("members"), !row && members(detail));
  show(byId("likes"), status ? detail.likes.map((own) => likes(own, !row)) : muted("Reading…"));
  if (historyIsFor !== (historyIsFor = `${version} ${kind} ${name}`)) drawHistory(detail.subject, historyIsFor);
}

function terms({ definition: own, conditions, rows }, row) {
  const budgets = row ? row.budgets : (rows[0]?.budgets ?? []).filter((budget) => budget.is_shared), ignored = own.suppress?.after_ignored;
  return [
    ["Who may get it", (row ? row.rules : conditions.join(" and ")) || "Everyone"],
    ["Budget", budgets.length ? budgetUse(budgets) : own.budget ? budgetLimit(own.budget) : "None"],
    ["Product", row.product_id && html("a", { href: address({ product: row.product_id }) }, named(row.product_id))],
    ["Value of a positive", row && amount(own.value) + (own.weight === 1 ? "" : `, with a weight of ${amount(own.weight)}`)],
    ["Starts", own.starts_at && moment(own.starts_at)],
    ["Ends", own.ends_at && moment(own.ends_at)],
    ["Time to respond", own.response_window],
    ["Reach", row.reach < 1 && `${rate(row.reach)} of customers, until it has more positives`],
    ["After a positive", own.suppress?.after_positive && `Not offered for ${own.suppress.after_positive}`],
    ["If ignored", ignored && `After ${ignored.count} in ${ignored.within}, not offered for ${ignored.pause}`],
  ];
}

function members({ rows, actions }) {
  const entries = rows.map((row) => [
    [actionLink(row.action_id), " ", muted(named(row.channel)), " ", stateLabel(row)],
    `${count(row.belief?.positives ?? 0)} positives of ${count(row.belief?.impressions ?? 0)}`,
  ]);
  return [facts(entries), actions > rows.length && muted(`Search for the product to find the other ${count(actions - rows.length)}.`)];
}

function likes({ action_id: name, attributes, detail }, isNamed) {
  const nothing = detail ? "The personal model has found no difference between customers for this action."
    : "There is no personal model on this channel yet. It needs the setting predictors, and some responses.";
  return [
    isNamed && html("h3", {}, named(name)),
    attributes.length ? html("div", { class: "columns" }, attributes.map((own) => likesPicture(...own))) : html("p", { class: "muted" }, nothing),
  ];
}

async function drawHistory(subject, asked) {
  show(byId("history"), muted("Reading…"));
  const found = await get("history", subject).catch((error) => error);
  if (asked !== historyIsFor) return;
  if (found instanceof Error) {
    historyIsFor = null;
    return show(byId("history"), muted(`${sentence(found.message)}.`));
  }
  const entries = found.latest.map(({ time, added, changes }) => html("li", {}, muted(`${moment(time)}${added ? " · added" : ""}`), changeList(changes)));
  show(byId("history"), entries.length ? html("ol", { class: "history" }, entries) : muted("No changes."),
    found.earlier && muted(`${count(found.earlier)} earlier changes are in `, html("code", {}, "engine actions history")));
}
