// Pausing and resuming, and the notice that says how a change went.

import { post } from "./calls.js";
import { byId, html, named, show } from "./dom.js";

const SETTLE_MS = 1000, NOTICE_MS = 6000;
const busy = new Map();
let fading;

export function switchButton(kind, name, status) {
  if (status === "retired") return null;
  const paused = status === "paused", verb = paused ? "Resume" : "Pause", doing = busy.get(`${kind} ${name}`);
  const about = { "data-kind": kind, "data-next": paused ? "active" : "paused", "aria-label": `${verb} ${name}` };
  return html("button", { type: "button", value: name, ...about, "aria-disabled": Boolean(doing) }, doing === "saving" ? "Saving…" : verb);
}

// The notice stays in view wherever the page is scrolled to. A failure stays until it is closed.
export function notify(kind, ...text) {
  clearTimeout(fading);
  byId("notice").className = text.length ? `notice ${kind}` : "";
  show(byId("notice"), html("span", {}, text), kind === "bad" && html("button", { type: "button", id: "dismiss" }, "Close"));
  if (kind === "good") fading = setTimeout(notify, NOTICE_MS);
}

export function onSwitch(draw, refresh) {
  document.addEventListener("click", async ({ target }) => {
    if (target.id === "dismiss") notify();
    const { kind, next: status } = target.dataset, name = target.value, key = `${kind} ${name}`;
    if (!status || busy.has(key)) return;
    busy.set(key, "saving");
    draw();
    try {
      await post("save", { put: { [`${kind}_id`]: name, set: { status } } });
      notify("good", named(name), ` is ${status}.`);
    } catch (error) {
      notify("bad", `Could not confirm that `, named(name), ` is ${status}: ${error.message}.`);
    }
    // A second click that comes as the button changes was meant for the old one.
    busy.set(key, "settling");
    await Promise.all([refresh(), new Promise((resolve) => setTimeout(resolve, SETTLE_MS))]);
    busy.delete(key);
    draw();
  });
}
