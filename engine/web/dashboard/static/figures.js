// A channel's headline figures.

import { byId, html, show } from "./dom.js";
import { count, rate, signed } from "./format.js";

const NO_LIFT = {
  too_early: ["Too early", "The groups are still too small"],
  no_control: ["Not measured", "No control group on this channel"],
  no_group: ["Not measured", "No control group on this channel"],
  no_impressions: ["–", "No impressions yet"],
};

export function drawFigures({ totals, lift, actions }) {
  const { impressions, positives, pending, late, early, orphans } = totals;
  show(
    byId("figures"),
    figure("Impressions", count(impressions), `of ${count(actions)} ${actions === 1 ? "action" : "actions"}`),
    figure("Positives", count(positives), impressions ? `${rate(positives / impressions)} of impressions` : "None yet"),
    figure("Pending", count(pending), "Awaiting a response"),
    figure("Late responses", count(late), `After the window · ${early ? `${count(early)} early · ` : ""}${count(orphans)} ${orphans === 1 ? "orphan" : "orphans"}`),
    liftFigure(lift),
  );
}

function liftFigure(lift) {
  const name = "Positives over random";
  if (!lift) return figure(name, "–", "Not known yet");
  const range = `${lift.verdict === "unclear" ? "Not yet clear:" : "95% interval"} ${signed(lift.low)} to ${signed(lift.high)}`;
  const shown = figure(name, ...(NO_LIFT[lift.verdict] ?? [signed(lift.lift), range]));
  shown.classList.add(lift.verdict);
  shown.title = lift.detail;
  return shown;
}

export const figure = (name, value, note) =>
  html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value), html("dd", { class: "muted" }, note));
