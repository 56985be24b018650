// The problems: a table to sort and filter, whose cells open trees.

const COSTS = ["tokens_distinct", "expansions", "iterations", "seconds", "reward"];
const VERDICT_SIGNS = { solved: "✓", "not solved": "✗", error: "!" };

function problemsView(wholeReport, openTree) {
  const report = shownPart(wholeReport);
  const usesTokens = report.searches.some(({ row }) => row.tokens_distinct > 0);
  const scores = report.measure.isShare ? [] : ["score", ...otherScoreNames(report.arms)];
  const numbers = [...new Set([...scores, ...COSTS.slice(usesTokens ? 0 : 1)])].map((key) => [key, words(key)]);
  const layouts = [["problem", "problem"], ["search", "search"]];
  const holder = el("div.stack");
  const count = el("span.muted", { role: "status" });

  function update() {
    const lines = matchingLines(report);
    const layout = chosen("rows", layouts) === "search" ? bySearch : byProblem;
    const { columns, rows, caption } = layout(report, lines, chosen("show", numbers), openTree);
    count.textContent = `${formatNumber(lines.length)} of ${formatNumber(report.lines.length)} match`;
    fill(holder,
      idleFilterNotices(report),
      tableCard("Problems", columns, rows, { caption: rows.length ? caption : noMatchCaption(report) }));
  }

  function refilter() {
    address.set({ "problems.page": null });
    update();
  }

  const controls = [
    ...filterControls(report, refilter),
    keptChoice("Show", "show", numbers, update),
    keptChoice("A row for each", "rows", layouts, refilter),
  ];
  const hidden = report.allArms.length - report.arms.length;
  update();
  return el("div.stack", null,
    clashNotice(report),
    seedsNotice(report),
    hidden > 0 && notice(`This leaves out ${plural(hidden, "arm")} that the overview hides.`),
    el("div.toolbar", null, measureChoice(report), controls.map(labelled), count),
    holder);
}

function showsScore(row, measure) {
  return !measure.isShare && row.score != null;
}

/** How a search ended: its verdict, or its score. */
function outcomeText(row, measure) {
  return showsScore(row, measure) ? `score ${measure.format(row.score)}` : verdictOf(row);
}

/** A score that solves nothing is no failure, so it gets no cross. */
function outcomeBadge(row, measure, tag, attributes, text = outcomeText(row, measure)) {
  if (showsScore(row, measure) && !row.solved) return el(`${tag}.verdict.scored`, attributes, text);
  const verdict = verdictOf(row);
  return el(`${tag}.verdict.${verdict.replace(" ", "-")}`, attributes, `${VERDICT_SIGNS[verdict]} ${text}`);
}

function treeButton(search, measure, openTree, text) {
  const label = `${search.arm.label} on ${search.row.problem}: ${outcomeText(search.row, measure)}`;
  const onclick = () => openTree(search);
  return outcomeBadge(search.row, measure, "button", { onclick, "aria-label": label, title: label }, text);
}

function bestScore(line) {
  return d3.max(rowsOf(line), (row) => row.score);
}

/** An arm's search of each problem. Its cells show the number that rows have under `key`. */
function outcomeColumn(arm, measure, key, openTree) {
  const rowOf = (line) => line.searches.get(arm)?.row;
  const number = (line) => rowOf(line)?.[key];
  const format = key === "score" ? measure.format : formatNumber;
  const show = (_, line) => {
    const row = rowOf(line);
    if (!row) return MISSING;
    const button = treeButton(line.searches.get(arm), measure, openTree, isError(row) ? "error" : format(row[key]));
    const isBest = showsScore(row, measure) && line.searches.size > 1 && row.score === bestScore(line);
    button.classList.toggle("best", isBest);
    return button;
  };
  const column = { name: arm.label, head: arm.shortLabel, show };
  const savedNumber = numberColumn(`${arm.label} ${key}`, number, format);
  if (!measure.isShare) {
    const savedScore = numberColumn(`${arm.label} score`, (line) => rowOf(line)?.score, measure.format);
    return { ...column, value: number, csv: key === "score" ? [savedScore] : [savedScore, savedNumber] };
  }
  const verdict = (line) => rowOf(line) && verdictOf(rowOf(line));
  // Sorts by the verdict, and then by the number, whose arctangent keeps its order and stays within ±2.
  const value = (line) => rowOf(line)
    && 4 * Object.keys(VERDICT_SIGNS).indexOf(verdict(line)) + Math.atan(number(line) ?? 0);
  return { ...column, value, csv: [{ name: arm.label, value: verdict }, savedNumber] };
}

function byProblem({ arms, runs, measure, lines: all }, lines, key, openTree) {
  const difficulty = runs.find((run) => run.info.difficulty)?.info.difficulty;
  const columns = [
    { name: "problem", value: (line) => line.problem.label },
    hasSeveralSeeds(all) && numberColumn("seed", seedsOf, String),
    difficulty && numberColumn(difficulty.name, (line) => d3.max(line.searches.values(), statedDifficulty)),
    measure.isShare
      ? numberColumn("arms that solved it", (line) => d3.sum(rowsOf(line), (row) => row.solved))
      : numberColumn("best score", bestScore, measure.format),
    ...arms.map((arm) => outcomeColumn(arm, measure, key, openTree)),
  ].filter(Boolean);
  const signs = measure.isShare ? "✓ solved, ✗ not solved, ! ended in an error." : "Each row's best is in bold.";
  const caption = `${signs} The number is the search's ${words(key)}. Choose a cell to open its tree.`;
  return { columns, rows: lines, caption };
}

function bySearch({ searches, measure }, lines, _key, openTree) {
  const numeric = new Set();
  for (const { row } of searches) for (const key in row) if (typeof row[key] === "number") numeric.add(key);
  numeric.delete("seed");
  if (!measure.isShare) numeric.delete("score");
  const text = (key) => ({ name: key, value: ({ row }) => row[key] });
  const score = numberColumn("score", ({ row }) => row.score, measure.format);
  const outcome = measure.isShare
    ? { name: "verdict", value: ({ row }) => verdictOf(row) }
    : { name: score.name, value: score.value, csv: [score] };
  const columns = [
    { name: "problem", value: ({ problem }) => problem.label },
    numberColumn("seed", ({ row }) => row.seed, String),
    { name: "arm", value: ({ arm }) => arm.label, show: (_, { arm }) => armName(arm) },
    { ...outcome, show: (_, search) => treeButton(search, measure, openTree) },
    text("stop"),
    ...[...numeric].map((key) => numberColumn(words(key), ({ row }) => row[key])),
    text("answer"),
    { name: "plan", value: ({ row }) => row.plan?.join(" → ") },
    text("error"),
  ];
  const rows = lines.flatMap((line) => [...line.searches.values()]);
  return { columns, rows, caption: `Choose a ${outcome.name} to open its tree.` };
}
