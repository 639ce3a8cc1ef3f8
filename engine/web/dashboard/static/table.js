// The page of actions.

import { colourOf } from "./colours.js";
import { axisEnd, curve, outline } from "./density.js";
import { byId, html, meter, muted, named, show, svg } from "./dom.js";
import { amount, chance, count, percent, rate } from "./format.js";
import { switchButton } from "./switches.js";
import { address } from "./view.js";
import { budgetLimit, STATES } from "./words.js";

const RESTING_MS = 4000;
const body = byId("rows");
const LABELS = [...document.querySelectorAll("#actions thead th")].slice(1, -1).map((cell) => [cell.textContent, cell.className]);
let pointedAt = 0;

body.addEventListener("pointermove", () => (pointedAt = Date.now()));

// The rows that must stay where they are, because someone may be about to press a button or copy a text.
export function heldSlots() {
  const pointing = body.matches(":hover") && Date.now() < pointedAt + RESTING_MS;
  const selecting = !getSelection().isCollapsed && getSelection().containsNode(body, true);
  return pointing || selecting || body.matches(":has(:focus-visible)") ? [...body.rows].map((line) => line.dataset.key).join() : "";
}

export function drawTable(channel, settings) {
  const { rows, found, page, page_rows: size, elsewhere } = channel;
  const end = axisEnd(rows.map((row) => row.belief).filter(Boolean));
  show(body, rows.map((row) => line(row, cells(row, end, settings))));
  byId("actions").classList.toggle("inbound", channel.direction === "inbound");

  const first = page * size, last = Math.min(first + size, found);
  show(byId("range"), found ? `${count(first + 1)}–${count(last)} of ${count(found)}` : "No action on this channel matches");
  const links = elsewhere.map(([name, number], n) => [n ? ", " : "", html("a", { href: address({ channel: name }) }, named(name)), ` (${count(number)})`]);
  show(byId("elsewhere"), links.length && ["Also found on ", links]);
  for (const [id, spent] of [["previous", !page], ["next", last >= found]]) {
    byId(id).hidden = found <= size;
    byId(id).ariaDisabled = spent; // a disabled button would drop the focus
  }
}

export const actionLink = (name) => html("a", { href: address({ action: name }) }, named(name));

export function stateLabel({ state, status }) {
  const byProduct = ["paused", "retired"].includes(state) && status !== state;
  return state !== "offered" && html("span", { class: "pill warn" }, byProduct ? `Product ${state}` : STATES[state]);
}

export const budgetUse = (budgets) =>
  budgets.map((own) => html("span", { class: "budget" },
    `${count(own.used)} of ${budgetLimit(own)}`, own.is_shared && muted(" (product)"), meter(own.max ? own.used / own.max : 1)));

function line(row, contents) {
  const notes = [row.product_id !== row.action_id && row.product_id, row.worth !== 1 && `worth ${amount(row.worth)}`, row.rules && `if ${row.rules}`].filter(Boolean);
  return html("tr", { "data-key": row.slot, class: `${row.state === "offered" ? "" : "stopped"} ${colourOf(row.action_id)}` },
    html("th", { scope: "row" }, html("span", { class: "named" }, actionLink(row.action_id)), stateLabel(row), notes.length && muted(notes.join(" · "))),
    LABELS.map(([label, kind], n) => html("td", { "data-label": label, class: kind }, contents[n])),
    html("td", {}, switchButton("action", row.action_id, row.status)));
}

function cells(row, end, settings) {
  const { belief } = row;
  const reach = row.reach < 1 ? ` · reach ${percent(row.reach)}` : "";
  const progress = `${count(belief?.peak_positives ?? 0)} of ${count(settings.maturity_threshold)}${reach}`;
  return [
    belief ? beliefCell(belief, end) : "–",
    row.best === null ? "–" : [chance(row.best), meter(row.best)],
    row.share === null ? "–" : percent(row.share),
    ...["impressions", "positives", "pending", "late"].map((name) => count(belief?.[name] ?? 0)),
    [row.maturity < 1 ? progress : "Mature", meter(row.maturity)],
    row.budgets.length ? budgetUse(row.budgets) : "–",
  ];
}

function beliefCell(belief, end) {
  const d = outline(curve(belief, end).points, (share) => 1 + (share / end) * 88, (height) => 31 - height * 28);
  const density = svg(
    "svg",
    { viewBox: "0 0 90 32", width: 90, height: 32, "aria-hidden": true },
    svg("line", { class: "grid", x1: 0, x2: 90, y1: 31, y2: 31 }),
    svg("path", { class: "density", d }),
  );
  const figures = html("span", {}, html("b", {}, rate(belief.propensity)), muted(`${rate(belief.low)}–${rate(belief.high)}`));
  return html("span", { class: "belief" }, figures, density);
}
