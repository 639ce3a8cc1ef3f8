// Keeps the page in step with the server, and with what the visitor has chosen.

import { get, post } from "./calls.js";
import { drawCharts } from "./charts.js";
import { assignColours } from "./colours.js";
import { byId, html, muted, say } from "./dom.js";
import { drawFigures } from "./figures.js";
import { sentence } from "./format.js";
import { drawHealth, drawVerdict } from "./health.js";
import { drawTable, heldSlots, onSwitch } from "./table.js";
import { clearExplanation, onExplain } from "./why.js";

const RETRY_MS = 3000;
const view = { channel: new URLSearchParams(location.search).get("channel") ?? "", search: "", order: "best", page: 0, span: "5m" };
let state, timer, latest = 0;

async function refresh(hold = heldSlots()) {
  clearTimeout(timer);
  const turn = ++latest;
  const outcome = await get("state", { ...view, hold }).catch((error) => error);
  if (turn !== latest) return;
  if (byId("live").checked && !document.hidden) timer = setTimeout(refresh, outcome.refresh_ms ?? RETRY_MS);
  if (outcome instanceof Error) {
    drawVerdict("bad", "Offline");
    warn(outcome.message);
  } else {
    state = outcome;
    draw();
  }
}

function choose(changes) {
  Object.assign(view, { page: 0 }, changes);
  refresh("");
}

function draw() {
  const { channel, settings } = state;
  say(byId("about"), `${state.prefix} · ${settings.policy} policy`);
  warn(state.failure);
  drawHealth(state);
  byId("empty").hidden = Boolean(channel);
  byId("channel").hidden = byId("why").hidden = !channel;
  if (!channel) return;
  view.page = channel.page;
  assignColours(channel.charted.map(({ row }) => row.action_id));
  drawChannels(state.channels, channel.name);
  drawFigures(channel);
  drawCharts(channel);
  drawTable(channel, settings);
}

// Channels are only ever added.
function drawChannels(channels, chosen) {
  const box = byId("channels");
  for (const [name, direction] of channels.slice(box.children.length)) {
    const input = html("input", { type: "radio", name: "channel", value: name });
    box.append(html("label", {}, input, html("bdi", {}, name), muted(direction)));
  }
  for (const input of box.querySelectorAll("input")) input.checked = input.value === chosen;
}

function warn(cause) {
  byId("banner").hidden = !cause;
  say(byId("banner"), cause ? `${sentence(cause)}. These figures may be out of date.` : "");
}

byId("channels").addEventListener("change", ({ target }) => {
  history.replaceState(null, "", `?${new URLSearchParams({ channel: target.value })}`);
  clearExplanation();
  byId("search").value = "";
  choose({ channel: target.value, search: "" });
});
byId("spans").addEventListener("change", ({ target }) => choose({ span: target.value, page: view.page }));
byId("order").addEventListener("change", ({ target }) => choose({ order: target.value }));
byId("search").addEventListener("input", ({ target }) => choose({ search: target.value }));
byId("previous").addEventListener("click", () => choose({ page: Math.max(view.page - 1, 0) }));
byId("next").addEventListener("click", () => choose({ page: view.page + 1 }));
byId("live").addEventListener("change", () => refresh());
document.addEventListener("visibilitychange", () => byId("live").checked && !document.hidden && refresh());
addEventListener("resize", () => state?.channel && drawCharts(state.channel));

onExplain(() => state);
onSwitch(async (name, status) => {
  try {
    await post("switch", { action_id: name, status });
    say(byId("notice"), `${name} is ${status}.`);
  } catch (error) {
    say(byId("notice"), `Could not confirm the change to ${name}: ${error.message}.`);
  }
  refresh();
});
refresh();
