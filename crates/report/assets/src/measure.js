// What the figures and tables compare arms by: their accuracy, or their score where the task gives one.
//
// A measure has a `name`, the words for its axes and captions, and:
// - `ofRow(row)`: one search's value;
// - `of(summary)`: the estimate of an arm, or of an entry of its `at_budget`;
// - `ofPair(pair)`: the estimate of a difference;
// - `ofPaths(atK)`: a {name, oracle, estimates} for each way to choose among k paths;
// - `describe(rows)`: what a mean of these rows rests on;
// - `format`, `formatDifference` and `formatDifferenceTick`;
// - `scale(values)`, the options of an axis for such values, and `closeScale(values)`, one that spans only them.
//
// An estimate is {value, interval}. Either may be missing.

const VOTES = { majority: "majority vote", weighted: "weighted vote", best: "best of k", pass: "pass@k (oracle)" };
const MOST_SCORE_DIGITS = 8;

function accuracyMeasure() {
  const votes = (atK) => Object.entries(VOTES).map(([vote, name]) => ({
    name,
    oracle: vote === "pass",
    estimates: (atK[vote] ?? []).map((value, at) => ({ value, interval: atK.intervals?.[vote]?.[at] })),
  }));
  return {
    name: "accuracy",
    isShare: true,
    axisTitle: "Solved",
    longAxisTitle: "Searches solved",
    differenceUnit: "points of accuracy",
    reached: "solved",
    intervalUnit: "problem",
    ofRow: (row) => Number(row.solved),
    of: (summary) => ({ value: summary.accuracy, interval: summary.interval }),
    ofPair: (pair) => ({ value: pair.difference, interval: pair.interval }),
    ofPaths: votes,
    format: formatShare,
    formatDifference: formatPoints,
    formatDifferenceTick: (share) => d3.format("~g")(100 * share),
    describe: (rows) => `${d3.sum(rows, (row) => row.solved)} of ${rows.length}`,
    scale: () => SHARES,
    closeScale(values) {
      const [low = 0, high = 1] = isOn("whole") ? [] : d3.extent(values);
      return { domain: [Math.max(0, low - 0.01), Math.min(1, high + 0.01)], tickFormat: d3.format(".1~%") };
    },
  };
}

function scoreMeasure(arms) {
  const digits = scoreDigits(arms);
  const hasOneProblem = arms.every(({ rows }) => rows.every((row) => row.problem === rows[0].problem));
  const estimates = (atK) => (atK.score ?? []).map((value, at) => ({ value, interval: atK.score_intervals?.[at] }));
  return {
    name: "score",
    isShare: false,
    axisTitle: "Mean score",
    longAxisTitle: "Mean score",
    differenceUnit: "score",
    reached: "scored",
    intervalUnit: hasOneProblem ? "seed" : "problem",
    ofRow: (row) => row.score,
    of: (summary) => ({ value: summary.score, interval: summary.score_interval }),
    ofPair: (pair) => ({ value: pair.score_difference, interval: pair.score_interval }),
    ofPaths: (atK) => [{ name: "chosen of k", oracle: false, estimates: estimates(atK) }],
    format: (value) => formatDigits(value, digits),
    formatDifference: (value) => (value > 0 ? "+" : "") + formatDigits(value, 3),
    formatDifferenceTick: formatExactTick,
    describe: (rows) => plural(rows.filter((row) => row.score != null).length, "search", "searches"),
    scale: scoreScale,
    closeScale: scoreScale,
  };
}

/** Enough significant digits to give three to the gap between the best arm and the worst. */
function scoreDigits(arms) {
  const means = arms.map((arm) => arm.summary.score).filter((score) => score != null);
  const scores = new Set(means).size > 1 ? means : arms.flatMap((arm) => arm.rows.map((row) => row.score));
  const [low, high] = d3.extent(scores);
  if (!(low < high)) return MOST_SCORE_DIGITS;
  const shared = Math.floor(Math.log10(Math.max(-low, high) / (high - low)));
  return Math.min(MOST_SCORE_DIGITS, 4 + Math.max(0, shared));
}

function scoreScale(values) {
  const [low = 0, high = 1] = d3.extent(values);
  const margin = low < high ? 0 : Math.abs(low) / 10 || 1;
  return { domain: [low - margin, high + margin], ticks: 5, tickFormat: formatExactTick };
}

/** The measures that say something of these arms. The first is the default. */
function measuresOf(arms) {
  const rows = arms.flatMap((arm) => arm.rows);
  if (rows.every((row) => row.score == null)) return [accuracyMeasure()];
  const hasVerdicts = rows.some((row) => row.solved || (row.score == null && !isError(row)));
  return hasVerdicts ? [scoreMeasure(arms), accuracyMeasure()] : [scoreMeasure(arms)];
}

function chosenMeasure({ measures }) {
  return measures.find((measure) => measure.name === address.get("measure")) ?? measures[0];
}

function measureChoice({ measures }) {
  const options = measures.map(({ name }) => [name, name]);
  return measures.length > 1 && labelled(keptChoice("Measure", "measure", options, () => address.refresh()));
}

/** An estimate as {value, low, high}. Without an interval, both bounds are the value. */
function withBounds({ value, interval }) {
  const [low, high] = interval ?? [value, value];
  return { value, low, high };
}

function boundsIn(points) {
  return points.flatMap((point) => [point.low, point.high]);
}

/** As in "1.5 (1.2 to 1.8)". */
function formatEstimate({ value, low, high }, format) {
  return low === high ? format(value) : `${format(value)} (${format(low)} to ${format(high)})`;
}

/** What to rank an arm by. One without a value comes last. */
function meritOf(arm, measure) {
  return measure.of(arm.summary).value ?? -Number.MAX_VALUE;
}

/** The names of the numbers that a task gives beside its score. */
function otherScoreNames(arms) {
  return [...new Set(arms.flatMap((arm) => Object.keys(arm.summary.scores ?? {})))].filter((name) => name !== "score");
}
