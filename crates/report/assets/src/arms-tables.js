// The tables of the arms' results and costs.

function armColumn() {
  const show = (_, arm) => (arm.picked ? el("strong", null, armName(arm)) : armName(arm));
  return { name: "arm", value: (arm) => arm.label, show };
}

/** The chosen measure with its interval, any other measure, and the numbers that a task gives beside its score. */
function measureColumns({ arms, measure, measures }) {
  const columnOf = ({ name, of, format }) => numberColumn(name, (arm) => of(arm.summary).value, format);
  const mean = (name) => numberColumn(words(name), (arm) => arm.summary.scores?.[name], (it) => formatDigits(it, 4));
  return [
    columnOf(measure),
    intervalColumn("95% interval", (arm) => measure.of(arm.summary).interval, measure.format),
    ...measures.filter((other) => other !== measure).map(columnOf),
    ...otherScoreNames(arms).map(mean),
  ];
}

function verdictColumns(arms) {
  const seeds = d3.min(arms, (arm) => arm.summary.pass_at_k?.length ?? 1);
  return [
    numberColumn("solved", (arm) => arm.summary.solved),
    numberColumn("not solved", ({ summary }) => summary.problems - summary.solved - summary.errors),
    errorsColumn(),
    numberColumn("right among candidates", (arm) => arm.summary.right_among_candidates),
    seeds > 1 && numberColumn(`pass@${seeds}`, (arm) => arm.summary.pass_at_k[seeds - 1], formatShare),
    seeds > 1 && numberColumn(`all ${seeds} pass`, (arm) => arm.summary.all_k_pass[seeds - 1], formatShare),
  ];
}

function errorsColumn() {
  return numberColumn("errors", (arm) => arm.summary.errors);
}

function armsCard(report) {
  const { arms, measure, measures } = report;
  const hasVerdicts = measures.some((offered) => offered.isShare);
  const mean = (key) => (arm) => d3.mean(arm.rows, (row) => row[key]);
  const counts = new Set(arms.flatMap((arm) => Object.keys(arm.summary.counts ?? {})));
  const everywhere = (help) => arms.every((arm) => arm.summary.given?.includes(help));
  const common = (arms[0].summary.given ?? []).filter(everywhere);
  const usesTokens = arms.some((arm) => mean("tokens_distinct")(arm) > 0);
  const columns = [
    armColumn(),
    ...measureColumns(report),
    ...(hasVerdicts ? verdictColumns(arms) : [errorsColumn()]),
    numberColumn("mean tokens", mean("tokens_distinct")),
    numberColumn("tokens per solved", (arm) => arm.summary.tokens_per_solved),
    usesTokens && numberColumn("mean FLOPs", (arm) => perSearch(arm, arm.summary.flops), formatLarge),
    usesTokens && numberColumn("replies cut off", (arm) => arm.summary.counts?.cut_off),
    numberColumn("mean expansions", mean("expansions")),
    numberColumn("mean seconds", mean("seconds")),
    ...[...counts].map((key) => numberColumn(words(key), (arm) => arm.summary.counts?.[key])),
    { name: "also given", value: (arm) => arm.summary.given?.filter((it) => !everywhere(it)).join(", ") || null },
  ].filter((column) => column && arms.some((arm) => column.value(arm) != null));
  const caption = common.length > 0 && `Given to every arm: ${common.join(", ")}.`;
  const inLatex = ["arm", measure.name, "95% interval", usesTokens ? "mean tokens" : "mean expansions"];
  return tableCard("Arms", columns, arms, { caption, inLatex });
}

function modelCostsCard(arms) {
  const rows = arms.flatMap((arm) => (
    Object.entries(arm.summary.by_model ?? {}).map(([model, cost]) => ({ arm, model, cost }))));
  const mean = (key) => ({ arm, cost }) => perSearch(arm, cost[key]);
  const columns = [
    { name: "arm", value: ({ arm }) => arm.label, show: (_, { arm }) => armName(arm) },
    { name: "model", value: ({ model }) => model },
    numberColumn("distinct tokens", mean("tokens_distinct")),
    numberColumn("generated tokens", mean("tokens_generated")),
    numberColumn("FLOPs", mean("flops"), formatLarge),
  ];
  const hasGaps = rows.some(({ cost }) => cost.flops == null);
  const caption = `Means per search.${hasGaps ? " FLOPs are missing where a model's size is unknown." : ""}`;
  return rows.length > 0 && tableCard("Cost by model", columns, rows, { caption });
}
