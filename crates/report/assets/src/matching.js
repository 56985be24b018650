// Which problems of several runs are the same. A name is not enough: a generator numbers whatever it makes.

/** Gives each search its `problem`, a {name, label, run} that it shares with all searches of the same problem. */
function matchProblems(searches) {
  const byName = new Map();
  for (const search of searches) {
    const { run, row: { problem: name } } = search;
    if (!byName.has(name)) byName.set(name, []);
    const namesakes = byName.get(name);
    search.problem = namesakes.find((it) => it.run === run) ?? namesakes.find((it) => isSameTask(it.run, run));
    if (search.problem) continue;
    search.problem = { name, label: name, run };
    namesakes.push(search.problem);
  }
  const clashes = [...byName.values()].filter((namesakes) => namesakes.length > 1);
  for (const problem of clashes.flat()) problem.label = `${problem.name} (${problem.run.name})`;
  return clashes;
}

function isSameTask(...runs) {
  return taskDifferences(...runs).length === 0;
}

/** The keys and files in which two runs' tasks differ. Results from Python have no task. */
function taskDifferences(...runs) {
  if (runs.some((run) => run.info.fingerprint == null)) return [];
  const [first, second] = runs.map((run) => new Map(dottedEntries(run.info.fingerprint)));
  const differing = [...d3.union(first.keys(), second.keys())].filter((key) => first.get(key) !== second.get(key));
  return differing.map((key) => `task.${key.replace(/^keys\./, "")}`);
}

function clashNotice({ clashes }) {
  if (clashes.length === 0) return null;
  const runs = [...new Set(clashes.flat().map((problem) => problem.run))];
  const keys = [...new Set(runs.flatMap((run) => taskDifferences(runs[0], run)))];
  return notice(
    `The runs ${listInWords(runs.map((run) => run.name))} use ${plural(clashes.length, "name")} for problems that `
    + "may differ, so these are kept apart.",
    keys.length > 0 && ` Their tasks differ in ${listInWords(keys)}.`);
}

/**
 * For each run, a map from its seeds to their places among a problem's lines. A seed goes beside the same seed of an
 * earlier run, and the others take the free places in order.
 */
function pairSeeds(runs) {
  const firstPlaces = new Map();
  const placeSeeds = (run) => {
    const seeds = d3.sort(new Set([...(run.info.seeds ?? []), ...run.rows.map((row) => row.seed)]));
    const places = new Map();
    const taken = new Set();
    for (const seed of d3.sort(seeds, (seed) => !firstPlaces.has(seed))) {
      let place = firstPlaces.get(seed) ?? 0;
      while (taken.has(place)) place += 1;
      taken.add(place);
      places.set(seed, place);
      if (!firstPlaces.has(seed)) firstPlaces.set(seed, place);
    }
    return places;
  };
  return new Map(runs.map((run) => [run, placeSeeds(run)]));
}

function seedsNotice({ lines }) {
  return lines.some((line) => hasSeveralSeeds([line]))
    && notice("These runs have different seeds, so their searches are paired by problem, in the order of the seeds.");
}
