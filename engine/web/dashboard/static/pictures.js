// An action's trend, and who likes it.

import { frame, ticks } from "./charts.js";
import { polyline } from "./density.js";
import { html, muted, named, svg } from "./dom.js";
import { amount, count, rate } from "./format.js";

const HEIGHT = 220, TOP = 12, FLOOR = HEIGHT - 24, SIDE = 48, DAY_MS = 86_400_000;
const FEWEST = 30, LEVELS = 12;

// Bars for each day's impressions, and a line for its rate where it had enough of them.
export function trendChart({ first_ms: first, impressions, positives }, boxWidth) {
  if (!impressions.some(Boolean)) return html("p", { class: "muted nothing" }, "No impressions in the last 60 days.");
  const width = Math.max(boxWidth, 200), step = (width - 2 * SIDE) / impressions.length, x = (day) => SIDE + (day + 0.5) * step;
  const date = (day) => new Date(first + day * DAY_MS).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
  const rates = impressions.flatMap((shown, day) => (shown >= FEWEST ? [[day, positives[day] / shown]] : []));
  const most = Math.max(...impressions, 4) * 1.05, highest = Math.max(...rates.map(([, own]) => own), 0.001) * 1.15;
  const y = (share) => FLOOR - share * (FLOOR - TOP);
  const bars = impressions.map((shown, day) =>
    svg("rect", { class: "day", x: x(day) - step * 0.38, width: step * 0.76, y: y(shown / most), height: FLOOR - y(shown / most) },
      svg("title", {}, `${date(day)}: ${count(positives[day])} positives of ${count(shown)}`)));
  const left = ticks(most, 4).flatMap((shown) => [
    svg("line", { class: "grid", x1: SIDE, x2: width - SIDE, y1: y(shown / most), y2: y(shown / most) }),
    svg("text", { x: SIDE - 6, y: y(shown / most) + 4, "text-anchor": "end" }, shown.toLocaleString("en", { notation: "compact" })),
  ]);
  const right = ticks(highest, 4).map((share) => svg("text", { class: "of-rate", x: width - SIDE + 6, y: y(share / highest) + 4 }, `${amount(share * 100)}%`));
  const points = rates.map(([day, share]) => [x(day), y(share / highest)]);
  const line = [svg("path", { class: "rate", d: polyline(points) }), points.map(([cx, cy]) => svg("circle", { class: "of-rate", cx, cy, r: 3 }))];
  const days = [0, impressions.length >> 1, impressions.length - 1].map((day) => svg("text", { x: x(day), y: HEIGHT - 6, "text-anchor": "middle" }, date(day)));
  return frame(width, "Impressions and response rate by day", left, bars, rates.length && [right, line], days);
}

// A bar for each level, to the right if it raises the odds. The scale is the same everywhere: its ends are ×4 and ÷4.
export function likesPicture(attribute, levels) {
  const strength = ({ lift }) => Math.abs(Math.log2(Math.max(lift, 0.01)));
  const strongest = new Set(levels.toSorted((a, b) => strength(b) - strength(a)).slice(0, LEVELS));
  const lines = levels.filter((own) => strongest.has(own)).map((own) => {
    const length = Math.min(strength(own), 2) * 25, more = own.lift > 1;
    return html("li", { title: `${count(own.positives)} positives of ${count(own.impressions)}${own.impressions ? ` (${rate(own.positives / own.impressions)})` : ""}` },
      named(own.level),
      svg("svg", { "aria-hidden": true },
        svg("rect", { class: more ? "more" : "less", x: `${more ? 50 : 50 - length}%`, width: `${length}%`, y: 2, height: 12, rx: 2 }),
        svg("line", { class: "zero", x1: "50%", x2: "50%", y1: 0, y2: 16 })),
      muted(`×${own.lift.toFixed(own.lift < 10 ? 2 : 0)}`));
  });
  return html("div", {}, html("h3", {}, named(attribute)), html("ul", { class: "levels" }, lines),
    levels.length > LEVELS && muted(`The ${LEVELS} strongest of ${count(levels.length)}`));
}
