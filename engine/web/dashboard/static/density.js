// Beta densities as SVG paths.

const STEPS = 80;

// What is known of the rate. A belief's own alpha and beta are only for drawing, and are narrower.
function moments({ propensity: mean, evidence }) {
  return { mean, spread: Math.sqrt((mean * (1 - mean)) / (evidence + 1)), alpha: mean * evidence, beta: (1 - mean) * evidence };
}

// Where the axis ends. A new action could have any rate, and must not squeeze the others into a corner.
export function axisEnd(beliefs) {
  const known = beliefs.filter((belief) => belief.evidence > 30).map(moments);
  const ends = known.map(({ mean, spread }) => Math.min(mean + 3.5 * spread, 2 * mean + 0.005));
  return ends.length ? Math.min(Math.max(...ends), 1) : 1;
}

// Points [rate, height from 0 to 1] up to `end`, and how tall the true density is, roughly.
export function curve(belief, end) {
  const { mean, spread, alpha, beta } = moments(belief);
  const [from, to] = [Math.max(mean - 5 * spread, 0), Math.min(mean + 6 * spread, end)];
  if (from >= to) return { points: [], peak: 0 };
  const logDensity = (rate) => {
    const inside = Math.min(Math.max(rate, spread / 100), 1 - spread / 100);
    return (alpha - 1) * Math.log(inside) + (beta - 1) * Math.log1p(-inside);
  };
  const rates = Array.from({ length: STEPS + 1 }, (_, step) => from + ((to - from) * step) / STEPS);
  const logs = rates.map(logDensity);
  const top = Math.max(...logs, logDensity(mean));
  return { points: rates.map((rate, step) => [rate, Math.exp(logs[step] - top)]), peak: 1 / spread };
}

export const polyline = (points) => points.map(([x, y], n) => `${n ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

export function outline(points, x, y) {
  if (!points.length) return "";
  const closed = [[points[0][0], 0], ...points, [points.at(-1)[0], 0]];
  return polyline(closed.map(([rate, height]) => [x(rate), y(height)]));
}
