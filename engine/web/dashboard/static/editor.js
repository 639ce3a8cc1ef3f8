// Adding an action, and changing an action or a product. The change is shown before it is saved.

import { post } from "./calls.js";
import { byId, finding, html, named, show } from "./dom.js";
import { percent } from "./format.js";
import { readRules, showRules } from "./rules.js";
import { notify } from "./switches.js";
import { changeList, PERIODS } from "./words.js";

const dialog = byId("editor"), form = byId("edit-form"), inputs = form.elements;
let subject, channels, before, reviewed;

// `saved` is given the name of an action that is new.
export function onEdit(current, saved) {
  document.addEventListener("click", ({ target }) => target.dataset.edit && open(current(), target.dataset.edit === "new"));
  byId("edit-cancel").addEventListener("click", () => dialog.close());
  byId("edit-back").addEventListener("click", () => review(null));
  form.addEventListener("input", adapt);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (byId("edit-submit").ariaDisabled === "true") return;
    byId("edit-submit").ariaDisabled = true;
    try {
      reviewed ? await save(saved) : await preview();
    } catch (error) {
      const outcome = reviewed && !["conflict", "invalid"].includes(error.cause) ? "Could not confirm that it is saved" : "Not saved";
      review(null);
      show(byId("edit-error"), finding("bad", `${outcome}: ${error.message}.`));
    }
    byId("edit-submit").ariaDisabled = false;
  });
}

function open(state, isNew) {
  const definition = isNew ? { channel: state.channel?.name } : state.detail.definition, period = definition.budget?.period;
  [subject, channels] = [!isNew && state.detail.subject, new Map(state.channels)];
  form.dataset.of = isNew ? "new" : subject.kind;
  show(byId("edit-title"), isNew ? "New action" : ["Edit ", named(subject.name)]);
  show(byId("edit-reach"), `A new outbound action starts with ${percent(state.settings.maturity_floor)} of customers, and reaches more as it wins positives.`);
  show(byId("edit-channels"), [...channels.keys()].map((value) => html("option", { value })));
  const periods = { "": "in all", ...PERIODS, ...(period && !PERIODS[period] && { [period]: `every ${period}` }) };
  inputs.period.replaceChildren(...Object.entries(periods).map(([value, text]) => html("option", { value }, text)));
  const values = { ...definition, max: definition.budget?.max, period, starts_at: localTime(definition.starts_at), ends_at: localTime(definition.ends_at) };
  for (const input of form.querySelectorAll("[name]")) input.value = values[input.name] ?? input.dataset.usual ?? "";
  showRules(definition.eligibility ?? [], isNew ? [] : state.detail.conditions);
  adapt();
  before = read();
  review(null);
  dialog.showModal();
}

// A channel has one direction, and only an outbound action or a product has a budget.
function adapt() {
  const known = channels.get(inputs.channel.value.trim()), isProduct = form.dataset.of === "product";
  if (known) inputs.direction.value = known;
  inputs.direction.disabled = Boolean(known);
  inputs.action_id.disabled = inputs.channel.disabled = Boolean(subject);
  byId("edit-budget").hidden = !isProduct && inputs.direction.value !== "outbound";
  byId("edit-reach").hidden = Boolean(subject) || byId("edit-budget").hidden;
}

function read() {
  const text = (name) => inputs[name].value.trim() || null, number = (name) => text(name) && Number(text(name));
  const time = (name) => text(name) && new Date(text(name)).getTime(), rules = readRules();
  const budget = !byId("edit-budget").hidden && text("max") ? { max: number("max"), period: text("period") } : null;
  const shared = { eligibility: rules.length ? rules : null, budget };
  if (form.dataset.of === "product") return shared;
  return { ...shared, product_id: text("product_id"), value: number("value"), starts_at: time("starts_at"), ends_at: time("ends_at") };
}

// Only what the visitor changed is sent, so that it undoes nobody else's edit.
async function preview() {
  const fields = read(), changed = Object.entries(fields).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]));
  if (subject && !changed.length) throw new Error("nothing has been changed");
  const fixed = Object.fromEntries(["action_id", "channel", "direction", "status"].map((name) => [name, inputs[name].value.trim()]));
  const put = subject ? { [`${subject.kind}_id`]: subject.name, set: Object.fromEntries(changed) } : { ...fixed, ...fields };
  review({ put, shown: await post("preview", { put }) });
}

function review(edit) {
  reviewed = edit;
  byId("edit-fields").hidden = Boolean(edit);
  byId("edit-back").hidden = !edit;
  show(byId("edit-error"));
  show(byId("edit-submit"), edit ? "Save" : "Review");
  const lead = subject ? "This will change at once:" : ["This adds ", html("b", {}, named(edit?.put.action_id)), " at once:"];
  show(byId("edit-review"), edit && [html("p", {}, lead), changeList(edit.shown)]);
  if (edit) byId("edit-submit").focus();
}

async function save(saved) {
  await post("save", reviewed);
  const name = subject ? subject.name : reviewed.put.action_id;
  dialog.close();
  notify("good", named(name), " is saved.");
  saved(!subject && name);
}

const localTime = (ms) => ms && new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
