// The answer: the money gained over each group.

import { byId, html, muted, show, svg } from "./dom.js";
import { count, money, percent } from "./format.js";
import { withCode } from "./words.js";

const GROUPS = { holdout: "Over doing nothing", baseline: "Over your old rules", control: "Over random offers" };
const NO_FIGURE = { too_early: "Too early", no_value: "No values yet", no_sales: "No sales yet", shadow: "In shadow", no_group: "Not measured" };

export function drawGains({ gains }) {
  show(byId("gain-cards"), Object.entries(GROUPS).map(([group, title]) =>
    html("div", { class: `card ${gains?.[group].verdict ?? ""}` }, html("dt", {}, title), gains ? figures(gains[group]) : html("dd", {}, "…"))));
}

function figures(gain) {
  const otherwise = gain.otherwise !== null && html("dd", { class: "muted" }, `The engine would have chosen otherwise in ${percent(gain.otherwise)} of impressions.`);
  if (gain.value === null) {
    return [html("dd", { class: "none" }, NO_FIGURE[gain.verdict]), html("dd", { class: "muted" }, withCode(gain.detail)), otherwise];
  }
  return [
    html("dd", {}, money(gain.total), gain.verdict === "unclear" && muted(" not yet clear")),
    html("dd", { class: "muted" }, `95% interval ${money(gain.total_low)} to ${money(gain.total_high)}`),
    html("dd", {}, interval(gain)),
    html("dd", { class: "muted" }, `${money(gain.value)} for each of about ${count(gain.customers)} customers (${money(gain.low)} to ${money(gain.high)})`),
    otherwise,
  ];
}

// The interval as a bar, beside a mark for zero.
function interval({ total, total_low: low, total_high: high }) {
  const [from, to] = [Math.min(low, 0), Math.max(high, 0)], x = (amount) => `${3 + ((amount - from) / (to - from || 1)) * 94}%`;
  return svg("svg", { class: "interval", "aria-hidden": true },
    svg("line", { class: "grid", x1: 0, x2: "100%", y1: 9, y2: 9 }),
    svg("line", { class: "range", x1: x(low), x2: x(high), y1: 9, y2: 9 }),
    svg("circle", { cx: x(total), cy: 9, r: 4.5 }),
    svg("line", { class: "zero", x1: x(0), x2: x(0), y1: 1, y2: 17 }),
    svg("text", { x: x(0), y: 28, "text-anchor": "middle" }, "0"));
}
