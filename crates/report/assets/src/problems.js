// The problems: a table to sort and filter, whose cells open trees.

const COSTS = ["tokens_distinct", "expansions", "iterations", "seconds", "reward"];
const VERDICT_SIGNS = { solved: "✓", "not solved": "✗", error: "!" };

function verdictsOf(line) {
  return [...line.searches.values()].map((search) => verdictOf(search.row));
}

const OUTCOME_FILTERS = [
  [() => true, "any"],
  [(line) => new Set(verdictsOf(line)).size > 1, "arms disagree"],
  [(line) => verdictsOf(line).every((verdict) => verdict === "solved"), "solved by all"],
  [(line) => !verdictsOf(line).includes("solved"), "solved by none"],
  [(line) => verdictsOf(line).includes("error"), "has an error"],
];

function problemsView(report, openTree) {
  const usesTokens = report.searches.some(({ row }) => row.tokens_distinct > 0);
  const state = { text: "", outcome: OUTCOME_FILTERS[0][0], cost: COSTS[usesTokens ? 0 : 1], layout: byProblem };
  const [holder, count, order] = [el("div"), el("span.muted", { role: "status" }), {}];
  const set = (key) => (value) => {
    state[key] = value;
    update();
  };

  function matches(line) {
    const is = (arm, verdict) => !arm || (line.searches.has(arm) && verdictOf(line.searches.get(arm).row) === verdict);
    return String(line.problem).toLowerCase().includes(state.text.toLowerCase())
      && is(state.solvedBy, "solved") && is(state.failedBy, "not solved") && state.outcome(line);
  }

  function update() {
    const lines = report.lines.filter(matches);
    const { columns, rows, caption } = state.layout(report, lines, state.cost, openTree);
    count.textContent = `${formatNumber(lines.length)} of ${formatNumber(report.lines.length)} match`;
    fill(holder, tableCard("Problems", columns, rows, { order, caption: rows.length ? caption : "Nothing matches." }));
  }

  const arms = [[undefined, "–"], ...report.arms.map((arm) => [arm, arm.label])];
  const oninput = (event) => set("text")(event.target.value);
  const controls = [
    el("input", { type: "search", "aria-label": "Name", oninput }),
    choice("Solved by", arms, undefined, set("solvedBy")),
    choice("Not solved by", arms, undefined, set("failedBy")),
    choice("Outcome", OUTCOME_FILTERS, state.outcome, set("outcome")),
    choice("Show", COSTS.map((key) => [key, words(key)]), state.cost, set("cost")),
    choice("A row for each", [[byProblem, "problem"], [bySearch, "search"]], state.layout, set("layout")),
  ];
  update();
  return el("div.stack", null, el("div.toolbar", null, controls.map(labelled), count), holder);
}

function verdictBadge(row, tag, attributes, text = verdictOf(row)) {
  const verdict = verdictOf(row);
  return el(`${tag}.verdict.${verdict.replace(" ", "-")}`, attributes, `${VERDICT_SIGNS[verdict]} ${text}`);
}

function treeButton(search, openTree, text) {
  const label = `${search.arm.label} on ${search.row.problem}: ${verdictOf(search.row)}`;
  const onclick = () => openTree(search);
  return verdictBadge(search.row, "button", { onclick, "aria-label": label, title: label }, text);
}

function byProblem({ arms, runs, lines: all }, lines, cost, openTree) {
  const verdictColumn = (arm) => {
    const row = (line) => line.searches.get(arm)?.row;
    // Sorts by the verdict, and then by the cost, whose arctangent keeps its order and stays within ±2.
    const value = (line) => row(line) && 4 * ["solved", "not solved", "error"].indexOf(verdictOf(row(line)))
      + Math.atan(row(line)[cost] ?? 0);
    const text = (line) => (isError(row(line)) ? "error" : formatNumber(row(line)[cost]));
    return {
      name: arm.label,
      value,
      show: (_, line) => (row(line) ? treeButton(line.searches.get(arm), openTree, text(line)) : MISSING),
      csv: [
        { name: arm.label, value: (line) => row(line) && verdictOf(row(line)) },
        { name: `${arm.label} ${cost}`, value: (line) => row(line)?.[cost] },
      ],
    };
  };
  const measure = runs.find((run) => run.info.difficulty)?.info.difficulty;
  const columns = [
    { name: "problem", value: (line) => line.problem },
    all.some((line) => line.seed !== all[0].seed) && numberColumn("seed", (line) => line.seed, String),
    measure && numberColumn(measure.name, (line) => d3.max(line.searches.values(), statedDifficulty)),
    numberColumn("arms that solved it", (line) => verdictsOf(line).filter((verdict) => verdict === "solved").length),
    ...arms.map(verdictColumn),
  ].filter(Boolean);
  const caption = `✓ solved, ✗ not solved, ! ended in an error. The number is the search's ${words(cost)}. `
    + "Choose a cell to open its tree.";
  return { columns, rows: lines, caption };
}

function bySearch({ searches }, lines, _cost, openTree) {
  const numeric = new Set();
  for (const { row } of searches) for (const key in row) if (typeof row[key] === "number") numeric.add(key);
  numeric.delete("seed");
  const text = (key) => ({ name: key, value: ({ row }) => row[key] });
  const columns = [
    text("problem"),
    numberColumn("seed", ({ row }) => row.seed, String),
    { name: "arm", value: ({ arm }) => arm.label },
    { name: "verdict", value: ({ row }) => verdictOf(row), show: (_, search) => treeButton(search, openTree) },
    text("stop"),
    ...[...numeric].map((key) => numberColumn(words(key), ({ row }) => row[key])),
    text("answer"),
    { name: "plan", value: ({ row }) => row.plan?.join(" → ") },
    text("error"),
  ];
  const rows = lines.flatMap((line) => [...line.searches.values()]);
  return { columns, rows, caption: "Choose a verdict to open its tree." };
}
