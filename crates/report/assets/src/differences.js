// Paired differences between the arms of a run: the best against the rest, and a table of all pairs.

/** A run's differences, each an estimate with its `arm` and the arm that it is `against`. */
function pairsOf(run, { allArms, measure }) {
  const byName = new Map(allArms.filter((arm) => arm.run === run).map((arm) => [arm.name, arm]));
  const link = (pair) => ({ ...measure.ofPair(pair), arm: byName.get(pair.arm), against: byName.get(pair.against) });
  return (run.summary.differences ?? []).map(link).filter((pair) => pair.arm && pair.against && pair.value != null);
}

function reversedPair({ arm, against, value, interval }) {
  return { arm: against, against: arm, value: -value, interval: interval?.map((bound) => -bound).reverse() };
}

/**
 * Each shown arm against the best of them, nearest first. A run of over 50 arms has only the pairs with its own best
 * arm, so that one stays the reference even when it is hidden.
 */
function againstBest(run, report) {
  const { arms, allArms, measure } = report;
  const shown = new Set(arms.filter((arm) => arm.run === run && measure.of(arm.summary).value != null));
  const pairs = pairsOf(run, report).flatMap((pair) => [pair, reversedPair(pair)]).filter((it) => shown.has(it.arm));
  const against = d3.group(pairs, (pair) => pair.against);
  const meetsAll = (arm) => against.get(arm)?.length === shown.size - shown.has(arm);
  const bestOf = (some) => d3.greatest(some.filter(meetsAll), (arm) => meritOf(arm, measure));
  const best = bestOf([...shown]) ?? bestOf(allArms);
  return shown.size > 1 && best ? d3.sort(against.get(best), (pair) => -pair.value) : [];
}

function bestFigure(run, report) {
  const { measure } = report;
  const points = againstBest(run, report).map((pair) => ({ ...pair, ...withBounds(pair), label: pair.arm.label }));
  if (points.length === 0) return null;
  const best = points[0].against;
  const scale = { domain: d3.extent([0, ...boundsIn(points)]), inset: 6, tickFormat: measure.formatDifferenceTick };
  const text = (point) => measure.formatDifference(point.value);
  const tip = (point) => `${point.label}\n${formatEstimate(point, measure.formatDifference)}`;
  const marginRight = roomFor(points.map(text), 52);
  const hasIntervals = points.some((point) => point.interval);
  const title = report.runs.length > 1 ? `The best against the rest: ${run.name}` : "The best against the rest";
  return figureCard(title, (width, saving) => ({
    ...namedRows(points.map((point) => point.label), width, { saving }),
    marginRight,
    x: xAxis(`${sentenceCase(measure.differenceUnit)} from the best`, { ...scale, ticks: ticksAcross(width, scale) }),
    marks: [
      Plot.ruleX([0], { stroke: best.colour, strokeDasharray: "4 3", strokeWidth: 1.5 }),
      armIntervals(points, Plot.ruleY, { y: "label", x1: "low", x2: "high" }),
      armDots(points, { y: "label", x: "value", title: tip }),
      Plot.text(points, { y: "label", text, frameAnchor: "right", dx: marginRight - 4 }),
    ],
    legend: [
      { label: `best: ${best.label}`, colour: best.colour, line: "dashed", symbol: null },
      ...markLegend(points.map((point) => point.arm), hasIntervals && "paired 95% interval"),
    ],
    caption: [
      `The best arm ${measure.reached} ${measure.format(meritOf(best, measure))}.`,
      hasIntervals ? "An arm whose interval crosses zero cannot be told from it." : NO_INTERVALS,
      "The best was chosen on these same results, which flatters it.",
    ].join(" "),
  }));
}

function excludesZero({ interval }) {
  if (!interval) return null;
  const [low, high] = interval;
  return low > 0 || high < 0 ? "yes" : "no";
}

function differencesCard(report) {
  const { runs, arms, measure } = report;
  const shown = new Set(arms);
  const pairs = runs.flatMap((run) => pairsOf(run, report)).filter((it) => shown.has(it.arm) && shown.has(it.against));
  const side = (name) => ({ name, value: (pair) => pair[name].label, show: (_, pair) => armName(pair[name]) });
  const columns = [
    side("arm"),
    side("against"),
    numberColumn("difference", (pair) => pair.value, measure.formatDifference),
    intervalColumn("95% interval", (pair) => pair.interval, measure.formatDifference),
    { name: "excludes zero", value: excludesZero },
  ];
  const caption = `In ${measure.differenceUnit}, between arms of one run on the same problems. The intervals are not `
    + "corrected for the number of pairs.";
  const inLatex = columns.map((column) => column.name);
  return pairs.length > 0 && tableCard("Differences", columns, pairs, { caption, inLatex });
}
