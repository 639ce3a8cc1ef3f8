// Keeps the page in step with the server, and with what the visitor has chosen.

import { get } from "./calls.js";
import { drawCharts } from "./charts.js";
import { assignColours } from "./colours.js";
import { drawDetail } from "./detail.js";
import { byId, html, muted, named, show } from "./dom.js";
import { onEdit } from "./editor.js";
import { drawFigures } from "./figures.js";
import { drawGains } from "./gains.js";
import { drawHealth, outOfDate } from "./health.js";
import { onSwitch } from "./switches.js";
import { drawTable, heldSlots } from "./table.js";
import { address, subject, view } from "./view.js";
import { drawWhy, onExplain } from "./why.js";
import { sentence } from "./words.js";

const RETRY_MS = 3000;
let state, stateIsFor, receivedAt, failure, timer, latest = 0;

async function refresh(hold = heldSlots()) {
  clearTimeout(timer);
  const turn = ++latest, asked = view(), { action, product, ...chosen } = asked;
  const outcome = await (subject() ? get("detail", subject()) : get("state", { ...chosen, hold })).catch((error) => error);
  if (turn !== latest) return;
  if (byId("live").checked && !document.hidden) timer = setTimeout(refresh, outcome.refresh_ms ?? RETRY_MS);
  failure = outcome instanceof Error && outcome;
  if (!failure) [state, stateIsFor, receivedAt] = [outcome, asked, Date.now()];
  draw();
}

// Another channel or another page is a step that Back undoes. A filter is not.
function go(changes, { step = false } = {}) {
  history[step ? "pushState" : "replaceState"](null, "", location.origin + location.pathname + address(changes));
  follow(step);
}

function follow(isStep) {
  const chosen = view();
  for (const id of ["search", "listed", "order"]) if (byId(id).value !== chosen[id]) byId(id).value = chosen[id];
  for (const input of byId("spans").querySelectorAll("input")) input.checked = input.value === chosen.span;
  if (isStep) draw();
  return refresh("");
}

function draw() {
  drawAge();
  // Figures are never shown under the name of another channel, another filter or another action.
  const same = (name) => stateIsFor[name] === view()[name], fits = state && ["channel", "action", "product"].every(same);
  const channel = fits && state.channel, detail = fits && state.detail;
  byId("actions").hidden = byId("traffic").hidden = Boolean(failure) && fits && !Object.keys(view()).every(same);
  byId("home").hidden = Boolean(subject());
  byId("back").hidden = !subject();
  byId("back").href = address({});
  byId("detail").hidden = !detail;
  byId("channel").hidden = byId("why").hidden = !channel;
  byId("empty").hidden = !state || state.channels.length > 0;
  byId("tabs").hidden = byId("gains").hidden = !state?.channels.length;
  document.title = `${subject() ? `${subject().name} · ` : ""}Decision engine`;
  if (!state) return;
  show(byId("about"), `${state.prefix} · ${state.settings.policy} policy`);
  drawGains(state);
  drawChannels(state.channels, channel ? channel.name : view().channel);
  drawWhy(state, channel);
  if (detail) drawDetail(detail, state);
  if (!channel) return;
  assignColours(channel.charted.map(({ row }) => row.action_id));
  drawFigures(channel);
  drawCharts(channel, Boolean(state.status));
  drawTable(channel, state.settings);
}

// This also runs each second, so that an age goes on while no answer comes.
function drawAge() {
  const silence = Date.now() - receivedAt, isLive = byId("live").checked;
  const isMistake = ["not_found", "invalid"].includes(failure?.cause);
  const cause = failure ? failure.message : state && isLive && outOfDate(state, silence);
  show(byId("banner"), cause && `${sentence(cause)}.${isMistake || !state ? "" : " These figures are out of date."}`);
  byId("banner").hidden = !cause;
  document.body.classList.toggle("stale", Boolean(cause) && !isMistake);
  drawHealth(state, silence, failure && !isMistake ? "Offline" : cause && !isMistake && "Out of date");
}

function drawChannels(channels, chosen) {
  show(byId("channels"), channels.map(([name, direction]) =>
    html("label", { "data-key": name }, html("input", { type: "radio", name: "channel", value: name }), named(name), muted(direction))));
  for (const input of byId("channels").querySelectorAll("input")) input.checked = input.value === chosen;
}

byId("channels").addEventListener("change", ({ target }) => go({ channel: target.value }, { step: true }));
byId("spans").addEventListener("change", ({ target }) => go({ span: target.value, page: view().page }));
for (const id of ["search", "listed", "order"]) byId(id).addEventListener("input", ({ target }) => go({ [id]: target.value }));
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => go({ page: Math.max(state.channel.page + step, 0) }));
}
byId("live").addEventListener("change", () => refresh());
document.addEventListener("click", async (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", location.origin + location.pathname + link.getAttribute("href"));
  await follow(true);
  byId(subject() ? "subject" : "actions-title").focus();
});
document.addEventListener("visibilitychange", () => byId("live").checked && !document.hidden && refresh());
addEventListener("popstate", () => follow(true));
addEventListener("pageshow", () => follow(true));
addEventListener("resize", draw);
setInterval(drawAge, 1000);

onExplain();
onSwitch(draw, refresh);
onEdit(() => state, (name) => (name ? go({ action: name }, { step: true }) : refresh()));
