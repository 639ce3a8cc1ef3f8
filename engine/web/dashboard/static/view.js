// What the visitor has chosen to see. It lives in the address, so Back, a reload and a link all show the same.

const USUAL = { channel: "", search: "", listed: "current", order: "best", page: "0", span: "5m", action: "", product: "" };

export function view() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(Object.entries(USUAL).map(([name, usual]) => [name, given.get(name) ?? usual]));
}

export function address(changes) {
  const chosen = { ...view(), page: "0", action: "", product: "", ...changes };
  return `?${new URLSearchParams(Object.entries(chosen).filter(([name, value]) => String(value) !== USUAL[name]))}`;
}

// The action or the product whose page is open, if any.
export function subject() {
  const kind = ["action", "product"].find((own) => view()[own]);
  return kind && { kind, name: view()[kind] };
}
