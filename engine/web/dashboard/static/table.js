// The page of actions. Rows are updated in place, so that the focus survives.

import { colourOf } from "./colours.js";
import { axisEnd, curve, outline } from "./density.js";
import { byId, html, meter, muted, say, svg } from "./dom.js";
import { amount, chance, count, percent, rate } from "./format.js";

const body = byId("rows");
const LABELS = [...document.querySelectorAll("#actions thead th")].map((cell) => [cell.textContent, cell.className]);

// The rows that must stay where they are, because someone may be about to press one's button.
export const heldSlots = () =>
  body.matches(":hover, :has(:focus-visible)") ? [...body.rows].map((line) => line.dataset.slot).join() : "";

export function onSwitch(handle) {
  body.addEventListener("click", ({ target }) => {
    if (target.matches("button")) handle(target.value, target.dataset.next);
  });
}

export function drawTable(channel, settings) {
  const { rows, found, page, page_rows: size } = channel;
  const end = axisEnd(rows.map((row) => row.belief).filter(Boolean));
  const old = new Map([...body.rows].map((line) => [line.dataset.slot, line]));
  const lines = rows.map((row, n) => {
    const line = old.get(String(row.slot)) ?? newLine(row);
    fill(line, row, cells(row, channel.budgets?.[n], end, settings));
    return line;
  });
  if (lines.length !== old.size || lines.some((line, n) => line !== body.rows[n])) body.replaceChildren(...lines);
  byId("actions").classList.toggle("inbound", channel.direction === "inbound");

  const first = page * size, last = first + rows.length;
  say(byId("range"), found ? `${count(first + 1)}–${count(last)} of ${count(found)}` : "No action matches");
  for (const [id, spent] of [["previous", !page], ["next", last >= found]]) {
    byId(id).hidden = found <= size;
    byId(id).ariaDisabled = spent; // a disabled button would drop the focus
  }
}

function newLine(row) {
  const middle = LABELS.slice(1, -1).map(([label, kind]) => html("td", { "data-label": label, class: kind }));
  const button = html("button", { type: "button", value: row.action_id });
  return html("tr", { "data-slot": row.slot }, html("th", { scope: "row" }), middle, html("td", {}, button));
}

function fill(line, row, contents) {
  line.className = `${row.status} ${colourOf(row.action_id)}`;
  contents.forEach((content, n) => line.cells[n].replaceChildren(...[content].flat().filter(Boolean)));
  const button = line.querySelector("button"), paused = row.status === "paused";
  say(button, paused ? "Resume" : "Pause");
  button.dataset.next = paused ? "active" : "paused";
  button.ariaLabel = `${button.textContent} ${row.action_id}`;
}

function cells(row, budget, end, settings) {
  const { belief } = row;
  const reach = row.reach < 1 ? ` · reach ${percent(row.reach)}` : "";
  const progress = `${count(belief?.peak_positives ?? 0)} of ${count(settings.maturity_threshold)}${reach}`;
  return [
    [
      html("span", { class: "named" }, html("bdi", { title: row.action_id }, row.action_id)),
      row.status === "paused" && html("span", { class: "pill warn" }, "Paused"),
      row.worth !== 1 && muted(`worth ${amount(row.worth)}`),
    ],
    belief ? beliefCell(belief, end) : "–",
    row.best === null ? "–" : [chance(row.best), meter(row.best)],
    row.share === null ? "–" : percent(row.share),
    ...["impressions", "pending", "late"].map((name) => count(belief?.[name] ?? 0)),
    [row.maturity < 1 ? progress : "Mature", meter(row.maturity)],
    budget ? [`${count(budget.used)} of ${count(budget.max)}`, meter(budget.max ? budget.used / budget.max : 1)] : "–",
  ];
}

function beliefCell(belief, end) {
  const d = outline(curve(belief, end).points, (share) => 1 + (share / end) * 118, (height) => 31 - height * 28);
  const density = svg(
    "svg",
    { viewBox: "0 0 120 32", width: 120, height: 32, "aria-hidden": true },
    svg("line", { class: "grid", x1: 0, x2: 120, y1: 31, y2: 31 }),
    svg("path", { class: "density", d }),
  );
  const figures = html("span", {}, html("b", {}, rate(belief.propensity)), muted(`${rate(belief.low)}–${rate(belief.high)}`));
  return html("span", { class: "belief" }, figures, density);
}
