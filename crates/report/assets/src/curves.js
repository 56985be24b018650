// The figure of the measure over a swept setting or a cost, with a line for each method.

/** An axis is logarithmic at first if its largest value is at least this many times its smallest. */
const LOG_FROM_RATIO = 8;
/** With more lines, the intervals are off at first. */
const BANDS_UP_TO = 12;
/** More bands would run together into one block, so their intervals are drawn as bars. */
const FILLED_BANDS_UP_TO = 6;
/** The bars of all lines at one point stand side by side. */
const PIXELS_BETWEEN_BARS = 3;
const MOST_BARS_WIDTH = 48;
const MARKS_PER_LINE = 10;

function curvesFigure({ arms, allArms, axes, measure }) {
  if (axes.length === 0) return null;
  const axisOptions = axes.map((it) => [it.key, it.name]);
  const [switches, lineList] = [el("span.toolbar"), el("ul.ticks")];
  let curves;

  function update() {
    curves = chosenCurves(arms, allArms, chosenAxis(axes));
  }

  /** The switches that apply, and their defaults, depend on the axis. */
  function showSwitches() {
    const { axis, listed, logByDefault, bandsByDefault } = curves;
    const canPart = axis.isCost && axis.ofBudget && arms.some((arm) => arm.swept.size > 0 && budgetLine(arm, axis));
    fill(switches,
      !axis.categories && keptSwitch("Log axis", "log", logByDefault, redraw),
      keptSwitch("Bands", "bands", bandsByDefault, redraw),
      measure.isShare && keptSwitch("0 to 100%", "whole", false, redraw),
      canPart && keptSwitch("Smaller budgets of swept arms", "apart", false, changeLines));
    fill(lineList, listed.map(({ label }) => el("li", null,
      checkbox(label, !address.getAll("hide-line").includes(label), (on) => {
        setListed("hide-line", [label], !on);
        redraw();
      }))));
  }

  function redraw() {
    update();
    figure.redraw();
  }

  function changeLines() {
    redraw();
    showSwitches();
  }

  // The axis decides which arms share a colour, in the other figures too.
  const over = keptChoice("Over", "x", axisOptions, () => address.refresh());
  const figure = figureCard("Curves", (width) => curvesPlot(curves, width), {
    tools: quietButton("Save CSV", () => saveCurves(curves)),
    above: el("div.toolbar.options", null, labelled(over), switches),
    below: keptDetails("Hide lines", "lines", lineList),
    hasWholeKey: true,
  });
  update();
  showSwitches();
  return figure;
}

/** The lines on an axis as the reader has chosen them. `listed` also has those that the reader hid one by one. */
function chosenCurves(arms, allArms, axis) {
  const shown = new Set(arms);
  // Lines get their looks before any is hidden, so that hiding one changes no other.
  const listed = withLooks(curveLines(allArms, axis, isOn("apart")))
    .map((line) => ({ ...line, points: line.points.filter(({ arm }) => !arm || shown.has(arm)) }))
    .map((line) => ({ ...line, arms: line.arms.filter((arm) => shown.has(arm)) }))
    .filter((line) => line.arms.length > 0 && line.points.length > 0);
  const hidden = new Set(address.getAll("hide-line"));
  const xs = listed.flatMap((line) => line.points.map((point) => point.x)).filter((x) => x != null);
  const logByDefault = d3.min(xs) > 0 && d3.max(xs) >= LOG_FROM_RATIO * d3.min(xs);
  const bandsByDefault = listed.length <= BANDS_UP_TO;
  const onSomeLine = new Set(listed.flatMap((line) => line.arms).map((arm) => labelWithout(arm, "iterations")));
  return {
    axis, listed, logByDefault, bandsByDefault,
    lines: listed.filter((line) => !hidden.has(line.label)),
    log: !axis.categories && isOn("log", logByDefault),
    bands: isOn("bands", bandsByDefault),
    absent: arms.filter((arm) => !onSomeLine.has(labelWithout(arm, "iterations"))),
  };
}

function lineStyle({ label, arms, points, colour, symbol, oracle, level }) {
  const control = arms.every((arm) => arm.control);
  return {
    label: control ? `${label} (control)` : label,
    colour,
    symbol,
    hollow: control,
    line: oracle ? "dashed" : level ? "dotted" : points.length > 1 ? "solid" : null,
    opacity: d3.max(arms, (arm) => arm.opacity),
  };
}

/** Of a line with many points, those that get a mark: spread evenly along the axis, and the last. */
function markedPoints(points, log) {
  if (points.length <= MARKS_PER_LINE) return points;
  const place = ({ x }) => (log ? Math.log(x) : x);
  const gap = (place(points.at(-1)) - place(points[0])) / MARKS_PER_LINE;
  const marked = [points.at(-1)];
  for (const point of points.toReversed()) if (place(marked.at(-1)) - place(point) >= gap) marked.push(point);
  return marked;
}

/** `shift` moves the line down, and `ends` are the first and the last x of the axis. */
function lineMarks(line, shift, { log }, ends) {
  const { colour, symbol, hollow, opacity, line: dashes } = lineStyle(line);
  const stroke = { y: "value", dy: shift, stroke: colour, strokeWidth: 1.8, strokeDasharray: DASHES[dashes], opacity };
  const dot = { x: "x", y: "value", dy: shift, r: 3.2, symbol, stroke: colour, opacity };
  return [
    line.level ? Plot.ruleY(line.points, stroke) : Plot.line(line.points, { x: "x", className: "curve", ...stroke }),
    Plot.dot(dottedPoints(line, log, ends), { ...dot, fill: hollow ? "var(--card)" : colour }),
  ];
}

function dottedPoints({ points, level }, log, ends) {
  return level ? points.map((point) => ({ ...point, x: ends.at(-1) })) : markedPoints(points, log);
}

/** The intervals of the lines that are not faded: as bands if they are few, and otherwise as bars. */
function intervalMarks(lines, { log }, ends) {
  const clear = lines.filter((line) => lineStyle(line).opacity === 1);
  const asBars = clear.length > FILLED_BANDS_UP_TO;
  const width = asBars ? Math.min(MOST_BARS_WIDTH, PIXELS_BETWEEN_BARS * (clear.length - 1)) : 0;
  const marks = clear.map((line, index) => {
    const bounds = { y1: "low", y2: "high", className: "band" };
    const band = { ...bounds, fill: line.colour, fillOpacity: 0.12 };
    if (!asBars && line.level) return Plot.rect(line.points, band);
    if (!asBars && line.points.length > 1) return Plot.areaY(line.points, { x: "x", ...band });
    const dx = asBars ? width * (index / (clear.length - 1) - 0.5) : 0;
    return Plot.ruleX(dottedPoints(line, log, ends), { ...bounds, x: "x", dx, stroke: line.colour, opacity: 0.6 });
  });
  const look = asBars
    ? { colour: "var(--muted)", symbol: BAR_SYMBOL }
    : { colour: "var(--line)", symbol: d3.symbolSquare };
  return { marks, width, key: { label: "95% interval", ...look }, name: asBars ? "Bars" : "Bands" };
}

function lineShifts(lines, { axis, log }, ends, domain) {
  const place = (x) => axis.categories?.indexOf(x) ?? (log ? Math.log(x) : x);
  const traceOf = ({ points, level }) => {
    const corners = level ? ends.map((x) => ({ ...points[0], x })) : points;
    return d3.sort(corners.map(({ x, value }) => ({ x: place(x), y: value })), (corner) => corner.x);
  };
  return shiftsApart(lines.map(traceOf), domain);
}

function curveScale({ axis, log }, xs, width) {
  if (axis.categories) return { type: "point", domain: axis.categories, tickFormat: String, nice: false };
  const domain = xs.length > 0 ? d3.extent(xs) : [1, 2];
  const scale = { type: log ? "log" : "linear", domain, nice: false, inset: 12 };
  const most = Math.max(3, Math.floor(width / 70));
  const values = d3.sort(new Set(xs));
  const tickEach = !axis.isCost && values.length <= (axis.isLearning ? most : 4);
  if (!log) return { ...scale, ticks: tickEach ? values : most };
  return { ...scale, ticks: axis.isCost || values.length > most ? logTicks(domain, axis, most) : values };
}

/** At most `most` round values: powers of two for counts, and for costs as fine a choice of digits as fits. */
function logTicks([low, high], axis, most) {
  const multiples = (base, digits) => d3.range(Math.floor(Math.log(low) / Math.log(base)), 1024)
    .flatMap((power) => digits.map((digit) => digit * base ** power)).filter((tick) => tick >= low && tick <= high);
  const choices = axis.isCost ? [[1, 2, 5], [1, 3], [1]].map((it) => multiples(10, it)) : [multiples(2, [1])];
  const ticks = choices.find((it) => it.length <= most) ?? choices.at(-1);
  if (high < 4 * low || ticks.length < 2) return d3.ticks(low, high, 3);
  return ticks.filter((_, at) => at % Math.ceil(ticks.length / most) === 0);
}

function curvesPlot(curves, width) {
  const { axis: over, log } = curves;
  const { measure } = over;
  const fitsAxis = (point) => !log || point.x == null || point.x > 0;
  const lines = curves.lines.map((line) => ({ ...line, points: line.points.filter(fitsAxis) }));
  const points = lines.flatMap((line) => line.points.map((point) => ({ ...point, line })));
  const placed = points.filter((point) => point.x != null);
  const label = log ? `${over.title} (log scale)` : over.title;
  const x = xAxis(label, curveScale(curves, placed.map((point) => point.x), width));
  const ends = [x.domain[0], x.domain.at(-1)];
  const hasIntervals = curves.bands && points.some((point) => point.low < point.high);
  const intervals = hasIntervals ? intervalMarks(lines, curves, ends) : null;
  const scale = measure.closeScale(intervals ? boundsIn(points) : points.map((point) => point.value));
  const shifts = lineShifts(lines, curves, ends, scale.domain);
  const inset = 6 + (d3.max(shifts, Math.abs) ?? 0);
  const y = axis(sentenceCase(measure.name), { ...scale, ticks: 6, inset, labelAnchor: "center" });
  const fadedFirst = d3.sort(d3.range(lines.length), (at) => lineStyle(lines[at]).opacity);
  const title = (point) => `${point.line.label}\n${point.about}\n${formatEstimate(point, measure.format)}`
    + (over.isCost ? `\n${formatLarge(point.x)} ${over.name}` : "");
  return {
    height: Math.max(280, Math.min(420, 0.6 * width)),
    marginTop: 10,
    marginLeft: roomFor(tickTexts(y), 46) + 16,
    x: { ...x, inset: Math.max(x.inset ?? 0, (intervals?.width ?? 0) / 2) },
    y,
    marks: [
      // Left to itself, a log scale names only some of its ticks.
      log ? Plot.axisX({ ...x, inset: 0, text: formatTick }) : null,
      intervals?.marks,
      fadedFirst.map((at) => lineMarks(lines[at], shifts[at], curves, ends)),
      Plot.tip(placed, Plot.pointer({ x: "x", y: "value", title })),
    ],
    legend: [...lines.map(lineStyle), ...(intervals ? [intervals.key] : [])],
    caption: curvesCaption(curves, intervals, d3.sum(curves.lines, (line) => line.points.length) - points.length),
    footnote: shifts.some((shift) => shift !== 0) && COINCIDING_NOTE,
  };
}

function curvesCaption({ axis, lines, absent }, intervals, pointsAtZero) {
  return [
    intervals && `${intervals.name} are 95% intervals, with the ${axis.measure.intervalUnit} as the unit.`,
    lines.some((line) => line.oracle) && "The dashed pass@k is an oracle: it counts a problem as solved if any of k "
      + "paths is right, which takes the answer key.",
    lines.some((line) => line.level) && (axis.isLearning
      ? "A dotted level is the untrained model, which is round 0, or an arm that does not use the model."
      : "A dotted level is an arm outside the sweep."),
    lines.length === 0 && "No line is shown.",
    absent.length > 0 && `Left out, with no value for ${axis.name}: ${plural(absent.length, "arm")}.`,
    pointsAtZero > 0 && `Left out, since a log axis starts above zero: ${plural(pointsAtZero, "point")}.`,
  ].filter(Boolean).join(" ");
}

function saveCurves({ axis, lines }) {
  const rows = lines.flatMap(({ label, points }) => points.map((it) => [label, it.x, it.value, it.low, it.high]));
  saveCsv("Curves", [["line", axis.setting ?? axis.name, axis.measure.name, "low", "high"], ...rows]);
}
