// The embedded data, arranged for the views.

function seriesColour(index) {
  return `var(--series-${index % 10})`;
}

/**
 * The page's data, with three lists added:
 * - `arms`, those of all runs;
 * - `searches`, a {run, arm, row, index, line} for every row;
 * - `lines`, a {problem, seed, searches by arm} for every problem and seed. Runs are matched by the problems' names.
 */
function readReport(data) {
  const arms = data.runs.flatMap((run) => armsOf(run, data.runs.length > 1));
  arms.forEach((arm, index) => Object.assign(arm, { index, colour: seriesColour(index) }));
  const searches = arms.flatMap((arm) => arm.searches);
  return { ...data, arms, searches, lines: linesOf(searches, data.runs) };
}

function armsOf(run, amongSeveralRuns) {
  const byArm = d3.group(run.rows.map((row, index) => ({ run, row, index })), (search) => search.row.arm);
  const named = (list, name) => list?.find((it) => it.name === name);
  const names = new Set([...(run.info.arms ?? []).map((it) => it.name), ...byArm.keys()]);
  return [...names].filter((name) => byArm.has(name)).map((name) => {
    const [settings, searches] = [named(run.info.arms, name) ?? {}, byArm.get(name)];
    const rows = searches.map((search) => search.row);
    const arm = {
      run, name, settings, searches, rows,
      label: amongSeveralRuns ? `${run.name} · ${name}` : name,
      control: settings.search?.algorithm === "greedy" || settings.resolved?.policy === "uniform",
      summary: named(run.summary.arms, name) ?? countRows(rows),
    };
    for (const search of searches) search.arm = arm;
    return arm;
  });
}

/** Stands in for the summary of results that were drawn from Python. */
function countRows(rows) {
  const solved = d3.sum(rows, (row) => row.solved);
  return { problems: rows.length, solved, errors: d3.sum(rows, isError), accuracy: solved / rows.length };
}

function linesOf(searches, runs) {
  const lines = [];
  const byKey = new Map();
  for (const search of searches) {
    const { problem, seed } = search.row;
    const key = `${seed} ${problem}`;
    if (!byKey.has(key)) byKey.set(key, []);
    // Problems from Python may share a name, and then get a line each.
    search.line = byKey.get(key).find((line) => !line.searches.has(search.arm));
    if (!search.line) {
      search.line = { problem, seed, searches: new Map() };
      byKey.get(key).push(search.line);
      lines.push(search.line);
    }
    search.line.searches.set(search.arm, search);
  }
  const listed = new Set(runs.flatMap((run) => run.info.problems ?? []));
  const places = new Map([...listed].map((name, place) => [name, place]));
  return d3.sort(lines, (line) => places.get(line.problem) ?? places.size, (line) => line.seed);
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
