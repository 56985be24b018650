// The embedded data, arranged for the views.

/** The width of an arm's label in a table, in pixels of the plots' font. */
const SHORT_LABEL_WIDTH = 260;

/**
 * The page's data, with five lists added:
 * - `arms`, those of all runs;
 * - `searches`, a {run, arm, row, index, problem, line} for every row;
 * - `lines`, a {problem, seedPlace, searches by arm} for every problem and seed, or seeds that are paired;
 * - `clashes`, the groups of problems that share a name and nothing else;
 * - `measures`, what the arms can be compared by.
 */
function readReport(data) {
  const arms = data.runs.flatMap((run) => armsOf(run, data.runs.length > 1));
  const shortLabels = distinctLabels(arms.map((arm) => arm.label), SHORT_LABEL_WIDTH);
  arms.forEach((arm, index) => {
    Object.assign(arm, { index, shortLabel: shortLabels.get(arm.label) });
  });
  const searches = arms.flatMap((arm) => arm.searches);
  const clashes = matchProblems(searches);
  return { ...data, arms, searches, clashes, lines: linesOf(searches, data.runs), measures: measuresOf(arms) };
}

/** An arm's `label` is unique in the report. The arms of one sweep share a `method`, and differ in what is `swept`. */
function armsOf(run, amongSeveralRuns) {
  const byArm = d3.group(run.rows.map((row, index) => ({ run, row, index })), (search) => search.row.arm);
  const named = (list, name) => list?.find((it) => it.name === name);
  const names = new Set([...(run.info.arms ?? []).map((it) => it.name), ...byArm.keys()]);
  const controls = guessControls(run.info.arms ?? []);
  const prefix = amongSeveralRuns ? `${run.name} · ` : "";
  return [...names].filter((name) => byArm.has(name)).map((name) => {
    const [settings, searches] = [named(run.info.arms, name) ?? {}, byArm.get(name)];
    const rows = searches.map((search) => search.row);
    const summary = named(run.summary.arms, name) ?? countRows(rows);
    const { stem, swept } = readSweep(name);
    const arm = {
      run, name, settings, searches, rows, summary, swept,
      label: prefix + name,
      method: prefix + stem,
      control: controls.has(name),
    };
    if (roundOf(arm) != null) arm.control = roundOf(arm) === 0;
    for (const search of searches) search.arm = arm;
    return arm;
  });
}

/** Stands in for the summary of results that were drawn from Python. */
function countRows(rows) {
  const solved = d3.sum(rows, (row) => row.solved);
  const score = d3.mean(rows, (row) => row.score);
  return { problems: rows.length, solved, errors: d3.sum(rows, isError), accuracy: solved / rows.length, score };
}

function linesOf(searches, runs) {
  const lines = [];
  const byKey = new Map();
  const seedPlaces = pairSeeds(runs);
  for (const search of searches) {
    const { run, problem, row } = search;
    const seedPlace = seedPlaces.get(run).get(row.seed);
    const key = `${seedPlace} ${problem.name}`;
    if (!byKey.has(key)) byKey.set(key, []);
    // Problems from Python may share a name, and then get a line each.
    search.line = byKey.get(key).find((line) => line.problem === problem && !line.searches.has(search.arm));
    if (!search.line) {
      search.line = { problem, seedPlace, searches: new Map() };
      byKey.get(key).push(search.line);
      lines.push(search.line);
    }
    search.line.searches.set(search.arm, search);
  }
  const listed = new Set(runs.flatMap((run) => run.info.problems ?? []));
  const places = new Map([...listed].map((name, place) => [name, place]));
  return d3.sort(lines, (line) => places.get(line.problem.name) ?? places.size, (line) => line.seedPlace);
}

/** A line's seed, or as in "0, 1" those that it pairs. */
function seedsOf(line) {
  const seeds = [...new Set(rowsOf(line).map((row) => row.seed))];
  return seeds.length === 1 ? seeds[0] : seeds.join(", ");
}

function hasSeveralSeeds(lines) {
  return new Set(lines.flatMap(rowsOf).map((row) => row.seed)).size > 1;
}

function rowsOf(line) {
  return [...line.searches.values()].map((search) => search.row);
}

function isError(row) {
  return row.error != null;
}

function verdictOf(row) {
  return isError(row) ? "error" : row.solved ? "solved" : "not solved";
}

/** The task's own measure of a search's problem, if it has one. */
function statedDifficulty({ run, row }) {
  const value = run.info.difficulty?.values[row.problem];
  return typeof value === "number" ? value : null;
}

/** Reads base64 of gzip of JSON. */
async function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** A prompt's pieces, from its start: prompts are stored once, by shared prefix. */
async function promptPieces(run, index) {
  run.unpackedPrompts ??= unpack(run.prompts);
  const prompts = await run.unpackedPrompts;
  const pieces = [];
  for (let at = index; prompts[at]; at = prompts[at][0]) pieces.push(prompts[at][1]);
  return pieces.reverse();
}
