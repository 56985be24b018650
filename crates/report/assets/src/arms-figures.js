// The plots that compare arms. A control has a hollow mark and a dashed line.

const NO_INTERVALS = "There are too few results for intervals.";

function armLegend(arms) {
  return arms.map((arm) => ({
    label: arm.control ? `${arm.label} (control)` : arm.label,
    colour: arm.colour,
    hollow: arm.control,
    symbol: arm.symbol,
    opacity: arm.opacity,
  }));
}

/** The key of a figure whose rows name their arms. `interval` names the lines through its marks, if it has any. */
function markLegend(arms, interval) {
  const control = { label: "control", colour: "var(--muted)", hollow: true };
  const line = { label: interval, colour: "var(--muted)", line: "solid" };
  return [interval && line, arms.some((arm) => arm.control) && control].filter(Boolean);
}

/** Dots for points that each have an `arm`. */
function armDots(points, options) {
  return Plot.dot(points, {
    r: 4.5,
    strokeWidth: 1.8,
    symbol: ({ arm }) => arm.symbol,
    stroke: ({ arm }) => arm.colour,
    fill: ({ arm }) => (arm.control ? "var(--card)" : arm.colour),
    opacity: ({ arm }) => arm.opacity,
    tip: true,
    ...options,
  });
}

function armLine(arm, points, options) {
  const strokeDasharray = arm.control ? DASHES.dashed : null;
  return Plot.line(points, { stroke: arm.colour, strokeWidth: 1.8, strokeDasharray, opacity: arm.opacity, ...options });
}

/** `rule` is Plot.ruleX or Plot.ruleY. */
function armIntervals(points, rule, options) {
  const look = { stroke: ({ arm }) => arm.colour, opacity: ({ arm }) => arm.opacity, strokeWidth: 2 };
  return rule(points, { ...look, ...options });
}

/** The options of a plot whose vertical axis has these values of the measure. */
function measureUpwards(measure, values) {
  const y = axis(measure.axisTitle, { ...measure.scale(values), insetBottom: 8 });
  return { y, marginLeft: roomFor(tickTexts(y), 46) };
}

/** A point for each arm that has a value. */
function armPoints({ arms, measure }) {
  const pointOf = (arm) => {
    const bounds = withBounds(measure.of(arm.summary));
    const title = `${arm.label}\n${measure.format(bounds.value)}: ${measure.describe(arm.rows)}`;
    return { ...bounds, arm, label: arm.label, title };
  };
  return arms.map(pointOf).filter((point) => point.value != null);
}

function measureFigure(report) {
  const { arms, measure } = report;
  const points = armPoints(report);
  const text = (point) => measure.format(point.value);
  const marginRight = roomFor(points.map(text), 60);
  const hasIntervals = arms.some((arm) => measure.of(arm.summary).interval);
  const scale = { ...measure.scale(boundsIn(points)), insetLeft: 6 };
  return figureCard(sentenceCase(measure.name), (width, saving) => ({
    ...namedRows(arms.map((arm) => arm.label), width, { saving }),
    marginRight,
    x: xAxis(measure.longAxisTitle, { ...scale, ticks: ticksAcross(width, scale) }),
    marks: [
      armIntervals(points, Plot.ruleY, { y: "label", x1: "low", x2: "high" }),
      armDots(points, { y: "label", x: "value", title: "title" }),
      Plot.text(points, { y: "label", text, frameAnchor: "right", dx: marginRight - 4 }),
    ],
    legend: markLegend(arms, hasIntervals && "95% interval"),
    caption: hasIntervals ? `The intervals take the ${measure.intervalUnit} as the unit.` : NO_INTERVALS,
  }));
}

/** Each arm at its mean cost. */
function meanCostPlot(report, key, unit) {
  const costOf = (arm) => d3.mean(arm.rows, (row) => row[key]) ?? 0;
  const points = armPoints(report).map((point) => ({ ...point, cost: costOf(point.arm) }));
  const title = (point) => `${point.title}\n${formatNumber(point.cost)} ${unit}`;
  return {
    ...measureUpwards(report.measure, boundsIn(points)),
    x: xAxis(`Mean ${unit} per search`, { ...scaleFor(points.map((point) => point.cost)), insetLeft: 8 }),
    marks: [
      armIntervals(points, Plot.ruleX, { x: "cost", y1: "low", y2: "high", strokeWidth: 1.5 }),
      armDots(points, { x: "cost", y: "value", title }),
    ],
  };
}

/** For each cost, the share of an arm's searches that ended solved at no more than that. */
function cumulativeCostPlot({ arms, measure }, key, unit) {
  const scale = scaleFor(arms.flatMap((arm) => arm.rows.map((row) => row[key])));
  const curve = (arm) => {
    const costs = d3.sort(arm.rows.filter((row) => row.solved).map((row) => row[key]));
    const steps = costs.map((cost, at) => [cost, (at + 1) / arm.rows.length]);
    const end = { arm, cost: scale.domain[1], share: costs.length / arm.rows.length };
    return [
      armLine(arm, [[scale.domain[0], 0], ...steps, [end.cost, end.share]], { curve: "step-after" }),
      armDots([end], { x: "cost", y: "share", r: 3.5, tip: false }),
    ];
  };
  const x = xAxis(`Solved within this many ${unit}`, { ...scale, nice: false });
  return { ...measureUpwards(measure, [0, 1]), x, marks: arms.map(curve) };
}

function costFigure(report, cost, key, unit, caption) {
  const { arms, measure } = report;
  const kindKey = `${key}.plot`;
  const kinds = [["mean", "at mean cost"], ["cumulative", "cumulative"]];
  const describe = () => {
    const plot = measure.isShare && chosen(kindKey, kinds) === "cumulative" ? cumulativeCostPlot : meanCostPlot;
    return { ...plot(report, key, unit), legend: armLegend(arms), caption };
  };
  const tools = measure.isShare && keptChoice("Kind of plot", kindKey, kinds, () => figure.redraw());
  const figure = figureCard(`${sentenceCase(measure.name)} against ${cost}`, describe, { tools });
  return figure;
}

function tokensFigure(report) {
  if (report.searches.some(({ row }) => row.tokens_distinct > 0)) {
    const caption = "A search's distinct tokens do not depend on what other searches have cached.";
    return costFigure(report, "tokens", "tokens_distinct", "distinct tokens", caption);
  }
  const caption = "No search used a model, so the cost is the number of states whose actions were listed.";
  return costFigure(report, "expansions", "expansions", "expansions", caption);
}

function timeFigure(report) {
  const caption = "Searches run at once and share the engine, so each one's time includes waiting for the others.";
  return costFigure(report, "time", "seconds", "seconds", caption);
}

/** Each reason keeps its colour from one report to the next. */
const STOP_COLOURS = new Map(Object.entries({
  goal: 2, terminal: 5, exhausted: 4, pruned: 3, iterations: 0, expansions: 7, tokens: 1, seconds: 6, depth: 9,
  dead_end: 6, error: 8,
}));

function stopsFigure({ arms, searches }) {
  const stops = d3.sort(new Set(searches.map(({ row }) => row.stop)), (stop) => [...STOP_COLOURS.keys()].indexOf(stop));
  const colour = (stop) => seriesColour(STOP_COLOURS.get(stop) ?? 9);
  const bars = arms.flatMap(({ label, rows, opacity }) => stops.map((stop) => {
    const count = d3.sum(rows, (row) => row.stop === stop);
    const title = `${label}\n${words(stop)}: ${count}`;
    return { label, count, x: count / rows.length, colour: colour(stop), opacity, title };
  })).filter((bar) => bar.count > 0);
  return figureCard("Why searches stopped", (width, saving) => {
    const place = { x: "x", y: "label", order: null };
    const text = (bar) => (bar.x * width > 70 ? formatNumber(bar.count) : "");
    return {
      ...namedRows(arms.map((arm) => arm.label), width, { saving }),
      x: xAxis("Share of searches", { ...SHARES, grid: false, ticks: width < 480 ? 2 : 5 }),
      marks: [
        Plot.barX(bars, { ...place, fill: "colour", opacity: "opacity", insetRight: 1, title: "title", tip: true }),
        Plot.text(bars, Plot.stackX({ ...place, text, fill: "var(--card)" })),
      ],
      legend: stops.map((stop) => ({ label: words(stop), colour: colour(stop), symbol: d3.symbolSquare })),
      caption: stops.includes("goal") && "A goal that a world model predicted may still be judged not solved.",
    };
  });
}
