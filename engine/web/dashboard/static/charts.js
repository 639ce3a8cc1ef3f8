// The two charts and their shared legend.

import { colourOf } from "./colours.js";
import { axisEnd, curve, outline, polyline } from "./density.js";
import { byId, html, named, show, svg } from "./dom.js";
import { amount, count, percent, rate } from "./format.js";

const HEIGHT = 220, TOP = 8, FLOOR = HEIGHT - 24;
const FEWEST_PER_STEP = 50;

// The traffic comes with the first health check, so until then it is not `known`.
export function drawCharts(channel, known) {
  const rows = channel.charted.map(({ row }) => row);
  drawBeliefs(byId("beliefs"), rows.filter((row) => row.belief));
  drawTraffic(byId("traffic"), channel, known);
  const others = channel.actions - rows.length;
  const entry = (colour, text) => html("li", { class: `named ${colour}` }, named(text));
  show(
    byId("legend"),
    ...rows.map((row) => entry(colourOf(row.action_id), row.action_id)),
    ...(others ? [entry("series-other", `${count(others)} more`)] : []),
  );
}

function drawBeliefs(box, rows) {
  const width = widthOf(box), end = axisEnd(rows.map((row) => row.belief));
  const x = (share) => 10 + (share / end) * (width - 28);
  const curves = rows.map((row) => ({ row, ...curve(row.belief, end) })).sort((a, b) => a.peak - b.peak);
  const tallest = curves.at(-1)?.peak || 1;
  const grid = ticks(end, width / 60).flatMap((share) => [
    svg("line", { class: "grid", x1: x(share), x2: x(share), y1: TOP, y2: FLOOR }),
    svg("text", { x: x(share), y: HEIGHT - 6, "text-anchor": "middle" }, `${amount(share * 100)}%`),
  ]);
  const shapes = curves.map(({ row, points, peak }) => {
    // True heights would flatten every action but the surest.
    const y = (height) => FLOOR - height * Math.sqrt(peak / tallest) * (FLOOR - TOP);
    const title = svg("title", {}, `${row.action_id}: ${rate(row.belief.propensity)}`);
    return svg("path", { class: `density ${row.state === "offered" ? "" : "stopped"} ${colourOf(row.action_id)}`, d: outline(points, x, y) }, title);
  });
  box.classList.toggle("crowded", rows.length > 6);
  show(box, frame(width, "Densities of the response rates; the table below has the figures", grid, shapes));
}

function drawTraffic(box, channel, known) {
  const steps = pooled(channel), { times } = channel;
  if (!steps.length) {
    show(box, html("p", { class: "muted nothing" }, known ? "No impressions in this period." : "Reading…"));
    return;
  }
  const width = widthOf(box), start = steps[0].from, length = times.at(-1) - start || 1;
  const x = (time) => 40 + ((time - start) / length) * (width - 42);
  const y = (share) => FLOOR - share * (FLOOR - TOP);
  const runs = unbroken(steps);
  const edge = (run, level) => [
    [x(run[0].from), y(run[0].levels[level])],
    ...run.map((step) => [x((step.from + step.to) / 2), y(step.levels[level])]),
    [x(run.at(-1).to), y(run.at(-1).levels[level])],
  ];
  const bands = [...channel.charted.map(({ row }) => row), null].map((row, level) => {
    const d = runs.map((run) => `${polyline([...edge(run, level), ...edge(run, level + 1).reverse()])}Z`).join("");
    const title = svg("title", {}, row ? `${row.action_id}: ${percent(row.share)}` : "All other actions");
    return svg("path", { class: `band ${colourOf(row?.action_id)}`, d }, title);
  });
  const shares = [0, 0.5, 1].flatMap((share) => [
    svg("line", { class: "grid", x1: 40, x2: width - 2, y1: y(share), y2: y(share) }),
    svg("text", { x: 34, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ]);
  const clock = ["start", "middle", "end"].map((anchor, n) => {
    const time = start + (length * n) / 2;
    const label = new Date(time).toLocaleTimeString("en-GB", { timeStyle: length < 600_000 ? "medium" : "short" });
    return svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": anchor }, label);
  });
  show(box, frame(width, "Shares of traffic over time; the table below has the figures", shares, bands, clock));
}

// Steps with stacked shares. Thin traffic is pooled over a few samples, or the chart would be mostly noise.
function pooled({ times, shown, charted }) {
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const busy = shown.filter(Boolean).length, first = shown.findIndex(Boolean);
  const size = Math.min(Math.ceil((FEWEST_PER_STEP * busy) / sum(shown)), 5);
  const steps = [];
  for (let from = first; busy && from < shown.length; from += size) {
    const to = Math.min(from + size, shown.length), total = sum(shown.slice(from, to));
    const levels = [0];
    for (const series of charted) levels.push(levels.at(-1) + sum(series.shown.slice(from, to)) / total);
    if (total) steps.push({ from: times[from], to: times[to], levels: [...levels, 1] });
  }
  return steps;
}

// A time without impressions stays blank.
function unbroken(steps) {
  const runs = [];
  for (const step of steps) {
    if (runs.at(-1)?.at(-1).to === step.from) runs.at(-1).push(step);
    else runs.push([step]);
  }
  return runs;
}

export function ticks(end, most) {
  const decade = 10 ** Math.floor(Math.log10(end / most));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => end / size <= most);
  return Array.from({ length: Math.floor(end / step + 1e-9) + 1 }, (_, n) => n * step);
}

const widthOf = (box) => Math.max(box.clientWidth, 200);

export const frame = (width, label, ...parts) =>
  svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT, role: "img", "aria-label": label }, ...parts);
