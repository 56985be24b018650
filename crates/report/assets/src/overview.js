// The overview: the arms, their costs, the engine and the settings.

function overviewView(report) {
  const { runs, arms } = report;
  const several = runs.length > 1;
  const results = arms.length === 0 ? notice("No search has finished yet.") : [
    el("div.columns", null, accuracyFigure(arms), stopsFigure(report)),
    el("div.columns.three", null, tokensFigure(report), timeFigure(report), difficultyFigure(report)),
    armsCard(arms),
    differencesCard(runs),
  ];
  return el("div.stack", null,
    runs.map((run) => runNotices(run, several ? run.name : "This run")),
    several ? runsCard(runs) : el("section.card", null, runFacts(runs[0])),
    results,
    engineSection(report),
    differingSettingsCard(report),
    runs.map((run) => repeatCard(run, several)));
}

function runNotices(run, subject) {
  const { shard } = run.info;
  const errors = d3.sum(run.rows, isError);
  return [
    !run.finished && notice(`${subject} is unfinished. Its figures cover the searches that have ended so far.`),
    shard && notice(`${subject} is shard ${shard.join("/")}, so it has only some of the problems.`),
    errors > 0 && notice(
      `${subject} has ${plural(errors, "search", "searches")} that ended in an error. Errors are counted apart from `
      + "“not solved”, but stay in the denominator of the accuracy."),
    leftOutNotice(run, subject),
  ];
}

function runColumns() {
  const engine = (key) => (run) => run.summary.engine?.[key] || null;
  const models = (run) => [...new Set(Object.values(run.info.models ?? {}).map((model) => model.name))].join(", ");
  return [
    { name: "task", value: (run) => run.info.experiment?.task?.kind },
    { name: "models", value: (run) => models(run) || null },
    numberColumn("problems", (run) => new Set(run.rows.map((row) => row.problem)).size),
    numberColumn("seeds", (run) => run.info.seeds?.length),
    numberColumn("searches", (run) => run.rows.length),
    numberColumn("seconds", (run) => run.summary.seconds || null),
    numberColumn("tokens requested", engine("tokens_requested")),
    numberColumn("tokens computed", engine("tokens_computed")),
  ];
}

function runFacts(run) {
  const known = runColumns().filter((column) => column.value(run) != null);
  return facts(known.map(({ name, value, show = String }) => [name, show(value(run))]));
}

function runsCard(runs) {
  const problemSets = new Set(runs.map((run) => JSON.stringify(d3.sort(new Set(run.rows.map((row) => row.problem))))));
  const caption = problemSets.size > 1 && "These runs do not have the same problems, so their accuracies may differ "
    + "for that reason alone.";
  return tableCard("Runs", [{ name: "run", value: (run) => run.name }, ...runColumns()], runs, { caption });
}

function armColumn() {
  const show = (label, arm) => [
    el("span", { style: `color: ${arm.colour}`, "aria-hidden": true }, arm.control ? "○ " : "● "),
    label,
  ];
  return { name: "arm", value: (arm) => arm.label, show };
}

function armsCard(arms) {
  const mean = (key) => (arm) => d3.mean(arm.rows, (row) => row[key]);
  const seeds = d3.min(arms, (arm) => arm.summary.pass_at_k?.length ?? 1);
  const counts = new Set(arms.flatMap((arm) => Object.keys(arm.summary.counts ?? {})));
  const everywhere = (help) => arms.every((arm) => arm.summary.given?.includes(help));
  const common = (arms[0].summary.given ?? []).filter(everywhere);
  const columns = [
    armColumn(),
    numberColumn("accuracy", (arm) => arm.summary.accuracy, formatShare),
    intervalColumn("95% interval", (arm) => arm.summary.interval, formatShare),
    numberColumn("solved", (arm) => arm.summary.solved),
    numberColumn("not solved", ({ summary }) => summary.problems - summary.solved - summary.errors),
    numberColumn("errors", (arm) => arm.summary.errors),
    numberColumn("right among candidates", (arm) => arm.summary.right_among_candidates),
    seeds > 1 && numberColumn(`pass@${seeds}`, (arm) => arm.summary.pass_at_k[seeds - 1], formatShare),
    seeds > 1 && numberColumn(`all ${seeds} pass`, (arm) => arm.summary.all_k_pass[seeds - 1], formatShare),
    numberColumn("mean tokens", mean("tokens_distinct")),
    numberColumn("tokens per solved", (arm) => arm.summary.tokens_per_solved),
    numberColumn("mean expansions", mean("expansions")),
    numberColumn("mean seconds", mean("seconds")),
    ...[...counts].map((key) => numberColumn(words(key), (arm) => arm.summary.counts?.[key])),
    { name: "also given", value: (arm) => arm.summary.given?.filter((it) => !everywhere(it)).join(", ") || null },
  ].filter((column) => column && arms.some((arm) => column.value(arm) != null));
  return tableCard("Arms", columns, arms, { caption: common.length && `Given to every arm: ${common.join(", ")}.` });
}

function differencesCard(runs) {
  const pairs = runs.flatMap((run) => (run.summary.differences ?? []).map((pair) => ({ ...pair, run: run.name })));
  const columns = [
    ...(runs.length > 1 ? ["run", "arm", "against"] : ["arm", "against"]).map((name) => (
      { name, value: (pair) => pair[name] })),
    numberColumn("difference", (pair) => pair.difference, formatPoints),
    intervalColumn("95% interval", (pair) => pair.interval, formatPoints),
    { name: "excludes zero", value: ({ interval: [low, high] }) => (low > 0 || high < 0 ? "yes" : "no") },
  ];
  const caption = "In points of accuracy, between arms of one run on the same problems. The intervals are not "
    + "corrected for the number of pairs.";
  return pairs.length > 0 && tableCard("Differences", columns, pairs, { caption });
}
