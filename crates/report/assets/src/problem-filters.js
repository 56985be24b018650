// The filters of the problems' table. Those by arm and by outcome depend on the measure.

/** A search that ended in an error is below any score. */
function rankedScore(row) {
  return row.score ?? -Infinity;
}

/** `byArms(line, first, second)` gets the arms that the two selects name. Either may be missing. */
const PROBLEM_FILTERS = {
  accuracy: {
    arms: { "solved-by": "Solved by", "not-solved-by": "Not solved by" },
    byArms(line, solver, failer) {
      // A search that ended in an error did not solve its problem either.
      const is = (arm, solved) => !arm || line.searches.get(arm)?.row.solved === solved;
      return is(solver, true) && is(failer, false);
    },
    outcomes: {
      "any": () => true,
      "arms disagree": (rows) => new Set(rows.map(verdictOf)).size > 1,
      "solved by all": (rows) => rows.every((row) => row.solved),
      "solved by none": (rows) => !rows.some((row) => row.solved),
      "has an error": (rows) => rows.some(isError),
    },
  },
  score: {
    arms: { "higher": "Scored higher by", "lower": "Scored lower by" },
    byArms(line, higher, lower) {
      if (!higher && !lower) return true;
      if ([higher, lower].some((arm) => arm && !line.searches.has(arm))) return false;
      const others = [...line.searches.keys()].filter((arm) => arm !== higher && arm !== lower);
      const best = (arm) => d3.max(arm ? [arm] : others, (each) => rankedScore(line.searches.get(each).row));
      return best(higher) > best(lower);
    },
    outcomes: {
      "any": () => true,
      "arms disagree": (rows) => new Set(rows.map(rankedScore)).size > 1,
      "has an error": (rows) => rows.some(isError),
    },
  },
};

function outcomeOptions({ measure }) {
  return Object.keys(PROBLEM_FILTERS[measure.name].outcomes).map((name) => [name, name]);
}

function filterControls(report, onChange) {
  const arms = [["", "–"], ...report.arms.map((arm) => [arm.label, arm.shortLabel])];
  const byArm = Object.entries(PROBLEM_FILTERS[report.measure.name].arms);
  return [
    keptSearch("Name", "name", onChange),
    ...byArm.map(([key, label]) => keptChoice(label, key, arms, onChange)),
    keptChoice("Outcome", "outcome", outcomeOptions(report), onChange),
  ];
}

function filteredArms({ arms, measure }) {
  const armAt = (key) => arms.find((arm) => arm.label === address.get(key));
  return Object.keys(PROBLEM_FILTERS[measure.name].arms).map(armAt);
}

function matchingLines(report) {
  const { byArms, outcomes } = PROBLEM_FILTERS[report.measure.name];
  const text = (address.get("name") ?? "").toLowerCase();
  const arms = filteredArms(report);
  const hasOutcome = outcomes[chosen("outcome", outcomeOptions(report))];
  return report.lines.filter((line) => (
    line.problem.label.toLowerCase().includes(text) && byArms(line, ...arms) && hasOutcome(rowsOf(line))));
}

function noMatchCaption(report) {
  const [first, second] = filteredArms(report);
  const hasBoth = ({ searches }) => searches.has(first) && searches.has(second);
  if (!first || !second || report.lines.some(hasBoth)) return "Nothing matches.";
  return `Nothing matches: ${first.label} and ${second.label} have no problem in common.`;
}

/** The filters in the address that cannot be applied, each as {key, label, reason}. */
function idleFilters(report) {
  const { arms, allArms, measure } = report;
  const otherMeasure = `the measure is ${measure.name}`;
  const idle = [];
  for (const [name, filters] of Object.entries(PROBLEM_FILTERS)) {
    for (const [key, label] of Object.entries(filters.arms)) {
      const isNamed = (arm) => arm.label === address.get(key);
      if (!address.get(key)) continue;
      if (name !== measure.name) idle.push({ key, label, reason: otherMeasure });
      else if (!allArms.some(isNamed)) idle.push({ key, label, reason: "this report has no results of that arm" });
      else if (!arms.some(isNamed)) idle.push({ key, label, reason: "the overview hides that arm" });
    }
  }
  const outcome = address.get("outcome");
  if (outcome && outcome !== chosen("outcome", outcomeOptions(report))) {
    idle.push({ key: "outcome", label: "Outcome", reason: `there is no such outcome while ${otherMeasure}` });
  }
  return idle;
}

function idleFilterNotices(report) {
  return idleFilters(report).map(({ key, label, reason }) => {
    const remove = () => {
      address.set({ [key]: null });
      address.refresh();
    };
    const text = `The filter “${label}: ${address.get(key)}” is not applied, because ${reason}. `;
    return notice(text, quietButton("Remove it", remove));
  });
}
