// Moves lines that would hide each other a few pixels apart.
//
// A trace is a line's points as {x, y}, in the order of x, on scales that are linear on the screen.

const PIXELS_BETWEEN_LINES = 3.5;
const MOST_PIXELS_MOVED = 12;
/** Closer than this share of an axis, which is about a pixel, two places look like one. */
const SAME_PLACE = 0.003;
const COINCIDING_NOTE = "Lines that coincide are drawn a few pixels apart.";

/** For each trace, the pixels to move it down by. The first of those that coincide stays where it is. */
function shiftsApart(traces, [low, high]) {
  const [left, right] = d3.extent(traces.flat(), (point) => point.x);
  const near = { x: SAME_PLACE * (right - left), y: SAME_PLACE * (high - low) };
  const lanes = [];
  for (const trace of traces) {
    const taken = new Set(lanes.filter((_, earlier) => coincide(trace, traces[earlier], near)));
    lanes.push(d3.range(taken.size + 1).find((lane) => !taken.has(lane)));
  }
  const step = Math.min(PIXELS_BETWEEN_LINES, MOST_PIXELS_MOVED / Math.ceil(d3.max(lanes) / 2));
  return lanes.map((lane) => (lane % 2 === 1 ? -step : step) * Math.ceil(lane / 2));
}

/** Whether two lines run together for a stretch, or two single points lie on each other. */
function coincide(first, second, near) {
  if (first.length === 0 || second.length === 0) return false;
  if (first.length === 1 && second.length === 1) {
    return Math.abs(first[0].x - second[0].x) <= near.x && Math.abs(first[0].y - second[0].y) <= near.y;
  }
  const start = Math.max(first[0].x, second[0].x);
  const end = Math.min(first.at(-1).x, second.at(-1).x);
  const corners = d3.sort(new Set([...first, ...second].map(({ x }) => x))).filter((x) => x >= start && x <= end);
  const touches = corners.map((x) => Math.abs(heightAt(first, x) - heightAt(second, x)) <= near.y);
  return d3.pairs(touches).some(([before, after]) => before && after);
}

function heightAt(trace, x) {
  const next = d3.bisector((point) => point.x).left(trace, x);
  const after = trace[next];
  if (after.x === x) return after.y;
  const before = trace[next - 1];
  return before.y + ((after.y - before.y) * (x - before.x)) / (after.x - before.x);
}
