// Calls to the server that served this page. An error's message is fit to be shown.

import { plain } from "./words.js";

// Not relative to the address bar: fetch refuses an address that holds a password.
const base = new URL("dashboard/", location.origin + location.pathname);
const CAUSES = {
  unavailable: "the engine could not reach Kafka or a worker in time",
  overloaded: "the engine is too busy just now",
  unauthorized: "the password has changed: load the page again",
};

export const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`, {});

export const post = (path, message) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(message) });

async function call(path, options) {
  let response, body;
  try {
    response = await fetch(new URL(path, base), { ...options, signal: AbortSignal.timeout(15_000) });
    body = await response.json();
  } catch {
    throw new Error("the engine does not answer");
  }
  if (!response.ok) throw new Error(CAUSES[body.reason] ?? plain(body.items?.[0].detail ?? body.detail), { cause: body.reason });
  return body;
}
