// An action keeps its colour for as long as it is charted.

const COLOURS = 10;
const taken = new Map();

export function assignColours(names) {
  for (const name of taken.keys()) if (!names.includes(name)) taken.delete(name);
  const free = [...Array(COLOURS).keys()].filter((colour) => ![...taken.values()].includes(colour));
  for (const name of names) if (!taken.has(name)) taken.set(name, free.shift());
}

// The class that sets `--series`.
export const colourOf = (name) => (taken.has(name) ? `series-${taken.get(name)}` : "series-other");
