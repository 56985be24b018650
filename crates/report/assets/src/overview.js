// The overview: the arms, their costs, the engine and the settings.

function overviewView(report) {
  const { runs, arms } = report;
  const several = runs.length > 1;
  const results = el("div.stack");
  const showResults = () => fill(results, resultCards(shownPart(report)));
  showResults();
  return el("div.stack", null,
    runs.map((run) => runNotices(run, several ? run.name : "This run")),
    clashNotice(report),
    several ? runsCard(report) : el("section.card", null, runFacts(runs[0])),
    (arms.length > 1 || address.get("hide") != null) && armChooser(arms, showResults),
    results,
    engineSection(report),
    runs.map((run) => repeatCard(run, several)));
}

function resultCards(shown) {
  const { runs, arms, allArms } = shown;
  if (arms.length === 0) return notice(allArms.length === 0 ? "No search has finished yet." : "All arms are hidden.");
  return [
    curvesFigure(shown),
    el("div.columns", null,
      accuracyFigure(arms),
      runs.map((run) => bestFigure(run, shown)),
      difficultyFigure(shown),
      stopsFigure(shown),
      tokensFigure(shown),
      timeFigure(shown)),
    armsCard(arms),
    modelCostsCard(arms),
    differencesCard(shown),
    differingSettingsCard(shown),
  ];
}

function runNotices(run, subject) {
  const { shard } = run.info;
  const errors = d3.sum(run.rows, isError);
  const cutOff = d3.sum(run.summary.arms ?? [], (arm) => arm.counts?.cut_off);
  return [
    !run.finished && notice(`${subject} is unfinished. Its figures cover the searches that have ended so far.`),
    run.info.sample && notice(`${subject} is on a small bundled sample, and not on a public benchmark.`),
    shard && notice(`${subject} is shard ${shard.join("/")}, so it has only some of the problems.`),
    errors > 0 && notice(
      `${subject} has ${plural(errors, "search", "searches")} that ended in an error. Errors are counted apart from `
      + "“not solved”, but stay in the denominator of the accuracy."),
    cutOff > 0 && notice(`${subject} has ${plural(cutOff, "reply", "replies")} that the token limit cut off.`),
    leftOutNotice(run, subject),
  ];
}

function runColumns() {
  const engine = (key) => (run) => run.summary.engine?.[key] || null;
  const models = (run) => [...new Set(Object.values(run.info.models ?? {}).map((model) => model.name))].join(", ");
  return [
    { name: "task", value: ({ info }) => info.experiment?.task?.kind?.concat(info.sample ? " (bundled sample)" : "") },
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

function runsCard({ runs, searches }) {
  const countProblems = (some) => new Set(some.map((search) => search.problem)).size;
  const fewest = d3.min(runs, (run) => countProblems(searches.filter((search) => search.run === run)));
  const caption = fewest < countProblems(searches)
    && "These runs do not have the same problems, so their accuracies may differ for that reason alone.";
  return tableCard("Runs", [{ name: "run", value: (run) => run.name }, ...runColumns()], runs, { caption });
}
