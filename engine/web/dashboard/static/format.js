// Numbers and codes as a reader wants them.

const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);

export const amount = (number) => rough.format(number);

export const rate = (share) => `${(share * 100).toFixed(share < 0.01 ? 2 : 1)}%`;

export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 1 ? ">99%" : `${Math.round(share * 100)}%`;
}

// An estimate from a finite number of draws is never certain.
export const chance = (share) => percent(Math.min(Math.max(share, 0.001), 0.999));

export const signed = (share) => `${share < 0 ? "−" : "+"}${count(Math.abs(Math.round(share * 100)))}%`;

export function duration(ms) {
  if (ms < 90_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  return ms < 5_400_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

// In the unit of the responses' values, whatever that is.
export function money(number, signDisplay = "exceptZero") {
  const size = Math.abs(number), decimals = size < 1000 && size ? 2 : 0;
  const digits = size && size < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return number.toLocaleString("en", { signDisplay, ...digits }).replace("-", "−");
}
