// The lines of a measure over a swept setting or a cost. Nothing here draws.
//
// An axis is {key, name, title, measure}, and says where on it things lie, as far as they can:
// - `ofArm(arm)`: an arm's result;
// - `ofPaths(atK, k)`: its result with k of its sampled paths;
// - `ofBudget(entry)`: its result with a smaller budget.
//
// A line is {label, arms, points}, and may be a `level`, or a vote and then an `oracle`.
// A point is {x, value, low, high, about}.

/** `branchwise learn` names its arms as if this setting were swept. Round 0 is the untrained model. */
const ROUND = "round";

/** "beam[width=4,depth=6]" has the stem "beam", and a map of two settings to their values as text. */
function readSweep(name) {
  const [, stem, settings] = name.match(/^(.*?)\[([\w.]+=.*)\]$/s) ?? [null, name, null];
  const pairs = settings?.split(/(?:,|\]\[)(?=[\w.]+=)/).map((pair) => pair.match(/^([\w.]+)=(.*)$/s).slice(1));
  return { stem, swept: new Map(pairs) };
}

/** The round of learning that an arm was run in, if it was. */
function roundOf(arm) {
  return arm.run.info.experiment?.learn && arm.swept.has(ROUND) ? Number(arm.swept.get(ROUND)) : null;
}

function isNumeral(text) {
  return text.trim() !== "" && Number.isFinite(Number(text));
}

/** The mean over an arm's searches of a total in its summary. */
function perSearch(arm, total) {
  return total == null ? null : total / arm.summary.problems;
}

function costAxis(key, name, listed) {
  const ofArm = (arm) => (key === "flops" ? perSearch(arm, arm.summary.flops) : d3.mean(arm.rows, (row) => row[key]));
  const smaller = listed && { ofPaths: (atK, k) => atK[listed]?.[k - 1], ofBudget: (entry) => entry[listed] };
  return { key, name, title: `Mean ${name} per problem`, isCost: true, ofArm, ...smaller };
}

function settingAxis(setting, arms) {
  const values = [...new Set(arms.map((arm) => arm.swept.get(setting)).filter((value) => value != null))];
  const categories = values.every(isNumeral) ? null : values;
  const ofArm = (arm) => (categories ? arm.swept.get(setting) : Number(arm.swept.get(setting)));
  if (setting === ROUND && arms.some((arm) => roundOf(arm) != null)) {
    const name = "rounds of learning";
    return { key: "arm.round", name, title: sentenceCase(name), setting, ofArm, isLearning: true };
  }
  const title = sentenceCase(words(setting));
  return { key: `arm.${setting}`, name: `${setting} (swept)`, title, setting, categories, ofArm };
}

/** The axes on which some line has two points: first that of a learning curve, then those with the most arms on lines. */
function curveAxes(arms, measure) {
  const settings = [...new Set(arms.flatMap((arm) => [...arm.swept.keys()]))];
  const axes = [
    costAxis("tokens_distinct", "distinct tokens", "tokens"),
    costAxis("tokens_generated", "generated tokens"),
    costAxis("flops", "FLOPs", "flops"),
    ...settings.map((setting) => settingAxis(setting, arms)),
    { key: "paths", name: "sampled paths", title: "Sampled paths, k", ofPaths: (_, k) => k },
    { key: "budget", name: "budget of iterations", title: "Budget of iterations", ofBudget: (it) => it.iterations },
    costAxis("expansions", "expansions"),
  ].map((axis) => ({ ...axis, measure }));
  const isCurve = ({ points }) => new Set(points.map((point) => point.x)).size > 1;
  const armsOnCurves = (axis) => new Set(curveLines(arms, axis).filter(isCurve).flatMap((line) => line.arms)).size;
  const counts = new Map(axes.map((axis) => [axis, armsOnCurves(axis)]));
  const usable = axes.filter((axis) => counts.get(axis) > 0);
  return d3.sort(usable, (axis) => !axis.isLearning, (axis) => -counts.get(axis));
}

function chosenAxis(axes) {
  return axes.find((axis) => axis.key === address.get("x")) ?? axes[0];
}

/** With `apart`, a swept arm that knows its smaller budgets is a line of its own, not a point on its sweep's. */
function curveLines(arms, axis, apart = false) {
  if (axis.setting) {
    const isLevel = (arm) => (axis.isLearning ? !roundOf(arm) : arm.swept.size === 0);
    const levels = arms.filter(isLevel).map((arm) => levelLine(arm, axis));
    return [...sweepLines(arms.filter((arm) => arm.swept.has(axis.setting)), axis.setting, axis), ...levels];
  }
  const lines = d3.groups(arms, (arm) => arm.method).flatMap(([, own]) => methodLines(own, axis, apart));
  return lines.filter((line) => line.points.length > 0);
}

function methodLines(arms, axis, apart) {
  const setting = mainSetting(arms);
  const sampling = arms.filter((arm) => voteLines(arm, axis).length > 0);
  const usesBudgets = apart || !setting || !axis.ofArm;
  const budgeted = arms.filter((arm) => usesBudgets && !sampling.includes(arm) && budgetLine(arm, axis));
  const others = axis.ofArm ? [...d3.difference(arms, sampling, budgeted)] : [];
  return [
    ...largestPools(sampling).flatMap((arm) => voteLines(arm, axis)),
    ...budgeted.map((arm) => budgetLine(arm, axis)),
    ...sweepLines(others, setting, axis),
  ];
}

/** The setting along which a method's arms are joined on an axis of cost: the numeric one with the most values. */
function mainSetting(arms) {
  const valuesOf = (setting) => new Set(arms.map((arm) => arm.swept.get(setting) ?? ""));
  const settings = [...arms[0].swept.keys()].filter((setting) => [...valuesOf(setting)].every(isNumeral));
  return d3.greatest(settings, (setting) => valuesOf(setting).size);
}

/** An arm's label without one of its swept settings. */
function labelWithout(arm, setting) {
  const rest = [...arm.swept].filter(([key]) => key !== setting).map((pair) => pair.join("="));
  return rest.length > 0 ? `${arm.method}[${rest.join(",")}]` : arm.method;
}

/** Of arms that differ only in how many paths they sample, the largest has the others' curves within its own. */
function largestPools(arms) {
  const paths = (arm) => (arm.summary.at_k.score ?? arm.summary.at_k.pass)?.length ?? 0;
  return d3.groups(arms, (arm) => labelWithout(arm, "iterations")).map(([, alike]) => d3.greatest(alike, paths));
}

function curvePoint(x, estimate, about) {
  return { x, ...withBounds(estimate), about };
}

function armPoint(arm, x, measure) {
  return { ...curvePoint(x, measure.of(arm.summary), arm.label), arm };
}

function isPlaced({ x, value }) {
  return x != null && value != null;
}

/** A line for each set of arms that differ only in `setting`. */
function sweepLines(arms, setting, axis) {
  return d3.groups(arms, (arm) => labelWithout(arm, setting)).map(([label, own]) => {
    const points = own.map((arm) => armPoint(arm, axis.ofArm(arm), axis.measure)).filter(isPlaced);
    const place = ({ x }) => axis.categories?.indexOf(x) ?? x;
    return { label, arms: own, points: d3.sort(points, place) };
  });
}

/** An arm outside any sweep, or one with the untrained model, drawn across the whole axis. */
function levelLine(arm, { measure }) {
  const label = roundOf(arm) === 0 ? `${labelWithout(arm, ROUND)}, untrained` : arm.label;
  const points = [armPoint(arm, null, measure)].filter((point) => point.value != null);
  return { label, arms: [arm], points, level: true };
}

function voteLines(arm, axis) {
  const atK = axis.ofPaths && arm.summary.at_k;
  const line = ({ name, oracle, estimates }) => {
    const points = estimates.map((estimate, at) => curvePoint(axis.ofPaths(atK, at + 1), estimate, `k = ${at + 1}`));
    return { label: `${arm.label}: ${name}`, arms: [arm], points: points.filter(isPlaced), isVote: true, oracle };
  };
  return atK ? axis.measure.ofPaths(atK).map(line).filter((it) => it.points.length > 0) : [];
}

function budgetLine(arm, axis) {
  const point = (it) => curvePoint(axis.ofBudget(it), axis.measure.of(it), plural(it.iterations, "iteration"));
  const points = ((axis.ofBudget && arm.summary.at_budget) || []).map(point).filter(isPlaced);
  return points.length > 0 ? { label: arm.label, arms: [arm], points } : null;
}
