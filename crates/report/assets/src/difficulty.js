// The arms' results by the difficulty of the problems.

/** The task's own measure if all runs share one that tells problems apart, and otherwise how the arms did on each. */
function difficultyRating({ runs, allArms, measure }) {
  const searches = allArms.flatMap((arm) => arm.searches);
  const names = new Set(runs.map((run) => run.info.difficulty?.name));
  const values = new Set(searches.map(statedDifficulty).filter((value) => value != null));
  const [name] = names;
  if (names.size === 1 && values.size > 1) {
    return { name: sentenceCase(name), of: statedDifficulty, show: formatNumber, mostGroups: 10 };
  }
  const ended = searches.filter(({ row }) => !isError(row));
  const means = d3.rollup(ended, (own) => d3.mean(own, ({ row }) => measure.ofRow(row)), (it) => it.problem);
  const reason = names.size > 1 ? "The runs have no measure of difficulty in common"
    : values.size === 1 ? `All problems are alike in ${name}` : "The task has no measure of difficulty";
  const standIn = (what) => `${reason}, so ${what} stands in. It comes from these same results.`;
  if (measure.isShare) {
    const caption = standIn("the share of searches that failed a problem");
    const of = ({ problem }) => (means.has(problem) ? 1 - means.get(problem) : null);
    return { name: "Share of searches that failed", of, show: d3.format(".0%"), mostGroups: 5, caption };
  }
  const ranked = d3.sort([...means.values()].filter((mean) => mean != null));
  const rankOf = (mean) => (mean == null ? null : 1 + ranked.length - d3.bisectRight(ranked, mean));
  const ranks = new Map([...means].map(([problem, mean]) => [problem, rankOf(mean)]));
  const caption = standIn("a problem's rank by its mean score, from the highest,");
  const of = ({ problem }) => ranks.get(problem);
  return { name: "Rank by mean score", of, show: formatNumber, mostGroups: 5, caption };
}

/** Groups of neighbouring difficulties, each {label, problems, searches}. They are the same at every width. */
function difficultyGroups(searches, rating) {
  const rated = searches.filter((search) => rating.of(search) != null);
  const values = d3.sort(new Set(rated.map(rating.of)));
  const rank = (search) => d3.bisectLeft(values, rating.of(search));
  const groupOf = (search) => Math.floor((rank(search) * rating.mostGroups) / values.length);
  return d3.sort(d3.groups(rated, groupOf), ([place]) => place).map(([, members]) => {
    const bounds = new Set(d3.extent(members, rating.of).map(rating.show));
    const problems = new Set(members.map((search) => search.problem)).size;
    return { label: [...bounds].join("–"), problems, searches: members };
  });
}

/** Each group's label over its number of problems, or on one slanted line where they would collide. */
function difficultyTicks(groups, width) {
  const room = (width - 70) / groups.length;
  const sizes = groups.map((group) => `(${formatNumber(group.problems)})`);
  const ticks = d3.range(groups.length);
  if (groups.every((group, x) => Math.max(textWidth(group.label), textWidth(sizes[x])) + 4 <= room)) {
    return { ticks, tickFormat: (x) => `${groups[x].label}\n${sizes[x]}`, labelOffset: 50 };
  }
  const tickFormat = (x) => `${groups[x].label} ${sizes[x]}`;
  return { ticks, tickFormat, tickRotate: -50, labelOffset: 36 + 0.8 * d3.max(ticks.map(tickFormat), textWidth) };
}

function difficultyFigure(report) {
  const { measure } = report;
  const rating = difficultyRating(report);
  const groups = difficultyGroups(report.searches, rating);
  if (!measure.isShare && groups.length < 2) return null;
  const points = groups.flatMap(({ searches }, x) => d3.groups(searches, (it) => it.arm).map(([arm, own]) => {
    const rows = own.map((search) => search.row);
    const y = d3.mean(rows, measure.ofRow);
    return { arm, x, y, title: `${arm.label}\n${measure.format(y)}: ${measure.describe(rows)}` };
  })).filter((point) => point.y != null);
  const upwards = measureUpwards(measure, points.map((point) => point.y));
  const byArm = d3.groups(points, (point) => point.arm);
  const shifts = shiftsApart(byArm.map(([, own]) => own), upwards.y.domain);
  const farthest = d3.max(shifts, Math.abs) ?? 0;
  const marksOf = ([arm, own], at) => {
    const place = { x: "x", y: "y", dy: shifts[at] };
    return [armLine(arm, own, place), armDots(own, { ...place, r: 3.5, tip: false })];
  };
  return figureCard(`${sentenceCase(measure.name)} by difficulty`, (width) => {
    const ticks = difficultyTicks(groups, width);
    return {
      ...upwards,
      marginBottom: ticks.labelOffset + 4,
      x: xAxis(`${rating.name} (problems)`, { ...ticks, domain: [-0.4, groups.length - 0.6], nice: false }),
      y: { ...upwards.y, insetTop: farthest, insetBottom: 8 + farthest },
      marks: [byArm.map(marksOf), Plot.tip(points, Plot.pointer({ x: "x", y: "y", title: "title" }))],
      legend: armLegend(report.arms),
      caption: `In brackets is the number of problems. ${rating.caption ?? ""}`,
      footnote: farthest > 0 && COINCIDING_NOTE,
    };
  });
}
