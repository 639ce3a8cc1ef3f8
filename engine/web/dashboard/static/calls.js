// Calls to the server that served this page.

// Not relative to the address bar: fetch refuses an address that holds a password.
const base = new URL("dashboard/", location.origin + location.pathname);

export const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`, {});

export const post = (path, message) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(message) });

async function call(path, options) {
  let response, body;
  try {
    response = await fetch(new URL(path, base), { ...options, signal: AbortSignal.timeout(15_000) });
    body = await response.json();
  } catch {
    throw new Error("the worker does not answer");
  }
  if (!response.ok) throw new Error(body.items?.[0].detail ?? body.detail);
  return body;
}
