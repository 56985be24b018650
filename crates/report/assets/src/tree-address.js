// How the address names a search: by its arm, problem and seed, which stay the same when a run is made again.

/** The searches of an arm that the address cannot tell from this one. Problems from Python may share a name. */
function namesakes({ arm, row }) {
  return arm.searches.filter((it) => it.row.problem === row.problem && it.row.seed === row.seed);
}

/** The choices that open a search's tree at its root and its result. */
function treeAddress(search) {
  const { arm, row } = search;
  const nth = namesakes(search).indexOf(search) || null;
  return { arm: arm.label, problem: row.problem, seed: row.seed, nth, node: null, iteration: null };
}

/** Older pages named a search by when it finished, as in "#tree/0/37". Such an address names one that is unknown. */
function addressNamesSearch() {
  return address.get("problem") != null || address.view.includes("/");
}

/** The search that the address names, if the report has it. An address written by hand may lack the arm or the seed. */
function addressedSearch({ searches }) {
  const allows = (key, value) => address.get(key) == null || address.get(key) === String(value);
  const isNamed = ({ arm, row }) => (
    row.problem === address.get("problem") && allows("arm", arm.label) && allows("seed", row.seed));
  return searches.filter(isNamed)[addressedIndex("nth") ?? 0];
}

function addressedIndex(key) {
  return /^\d+$/.test(address.get(key)) ? Number(address.get(key)) : null;
}

/** The search whose tree opens first: one with a stored tree, not by a control, and solved or of the highest score. */
function showcase({ lines }) {
  const merit = ({ run, arm, row, index }) => 4 * (index in run.trees) + 2 * !arm.control + row.solved;
  const searches = lines.flatMap((line) => [...line.searches.values()]);
  return d3.greatest(searches, (a, b) => merit(a) - merit(b) || (a.row.score ?? 0) - (b.row.score ?? 0));
}
