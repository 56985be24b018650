// The tree explorer: picks a search, and puts its tree, the slider and the node panel together.

const KEPT_TREES = {
  nodes: "This run kept its trees without prompts and replies.",
  path: "This run kept only each tree's chosen path and its siblings.",
  none: "This run kept no trees.",
};

function keptNotice(run, stored) {
  const kept = KEPT_TREES[run.info.trees] ?? (stored?.partial ? "Some of this tree's nodes were left out." : null);
  return kept && notice(`${kept} To see everything, run it with `, el("code", null, "--set trees=full"), ".");
}

function leftOutNotice(run, subject) {
  return run.trees_left_out > 0 && notice(
    `${subject} has ${plural(run.trees_left_out, "stored tree")} that did not fit this page's size limit. Raise it: `,
    el("code", null, "branchwise report DIR --max-size 200MB"));
}

/** What stays the same of a search from one reading of a live run to the next, unless the search was made again. */
function searchIdentity(search) {
  return JSON.stringify([treeAddress(search), search.row, search.index in search.run.trees]);
}

/**
 * Gives {update(report)}, which shows the search that the address names and gives the view's element.
 * The pickers stay in place, so that they keep the keyboard's focus, and a tree stays as it is over new data.
 */
function explorerView(openTree) {
  const verdict = el("div");
  const body = el("div.stack");
  const pickers = el("span.toolbar");
  const unknown = notice("The search that this address names is not in this report. Here is another.");
  const element = el("div.stack", null, unknown, el("div.toolbar", null, pickers, verdict), body);
  let report;
  let problem;
  let arm;
  /** The search on show, and the node and the iteration as the address has them. */
  let current = {};

  function offer(newReport) {
    report = newReport;
    const severalSeeds = hasSeveralSeeds(report.lines);
    const lineName = (line) => (severalSeeds ? `${line.problem.label}, seed ${seedsOf(line)}` : line.problem.label);
    problem = choice("Problem", report.lines.map((line) => [line, lineName(line)]), null, ({ searches }) => (
      openTree(searches.get(current.search.arm) ?? [...searches.values()][0])));
    arm = choice("Arm", report.arms.map((it) => [it, it.shortLabel]), null, (it) => (
      openTree(current.search.line.searches.get(it))));
    fill(pickers, [problem, arm].map(labelled));
    pickers.hidden = report.searches.length === 1;
  }

  function update(newReport) {
    if (newReport !== report) offer(newReport);
    const named = addressedSearch(report);
    const search = named ?? showcase(report);
    const [node, iteration] = ["node", "iteration"].map((key) => (named ? addressedIndex(key) : null));
    const next = { identity: searchIdentity(search), node, iteration };
    unknown.hidden = named != null || !addressNamesSearch();
    if (!addressNamesSearch()) address.set(treeAddress(search));
    problem.selectedIndex = report.lines.indexOf(search.line);
    arm.selectedIndex = search.arm.index;
    report.arms.forEach((it) => (arm.options[it.index].disabled = !search.line.searches.has(it)));
    fill(verdict, searchFacts(search.row, chosenMeasure(report)));
    if (Object.keys(next).every((key) => next[key] === current[key])) current.search = search;
    else show({ ...next, search });
    return element;
  }

  async function show(place) {
    current = place;
    const { search } = place;
    fill(body);
    const onMove = (node, iteration) => {
      Object.assign(place, { node, iteration });
      address.set({ ...treeAddress(search), node, iteration });
    };
    const cannotShow = (error) => notice(`The tree cannot be shown: ${error.message}`);
    const content = await searchBody(place, onMove).catch(cannotShow);
    if (place === current) fill(body, isError(search.row) && el("p.notice.error", null, search.row.error), content);
  }

  return { update };
}

function searchFacts(row, measure) {
  const parts = [
    `stop: ${words(row.stop)}`,
    plural(row.iterations, "iteration"),
    plural(row.expansions, "expansion"),
    row.tokens_distinct > 0 && plural(row.tokens_distinct, "token"),
    row.seconds > 0 && `${formatNumber(row.seconds)} s`,
  ];
  return [outcomeBadge(row, measure, "span"), " ", el("span.muted", null, parts.filter(Boolean).join(" · "))];
}

async function searchBody(place, onMove) {
  const { run, row, index } = place.search;
  if (run.trees[index] == null) {
    const reason = run.info.trees === "none" ? keptNotice(run) : !isError(row) && leftOutNotice(run, "This run");
    return [reason || notice("This search has no stored tree."), answerCard(row)];
  }
  const stored = await unpack(run.trees[index]);
  const { element, select } = treeExplorer(place, stored, onMove);
  const keys = note("Drag to pan and scroll to zoom. In the tree, the arrow keys move between nodes, Enter folds one, "
    + "Home and End go to the ends of the chosen path, and +, − and 0 zoom.");
  return [
    keptNotice(run, stored),
    stored.statement && el("section.card.statement", { "aria-label": "Statement", tabindex: 0 }, stored.statement),
    el("div", null, element, keys),
    answerCard(row, stored),
    candidatesCard(stored, select),
  ];
}

/** `onMove(node, iteration)` hears where the reader is, with null for the root and for the result. */
function treeExplorer({ search: { run, arm, row }, node, iteration }, stored, onMove) {
  const tree = linkTree(stored);
  const backup = arm.settings.search?.backup;
  const panel = el("aside.card.panel", { "aria-label": "Node", tabindex: 0 });
  const describe = () => fill(panel, nodePanel(view.selected, { run, tree, moment: view.moment, select }));
  const moved = () => {
    describe();
    onMove(view.selected.id || null, view.moment.final ? null : view.moment.iteration);
  };
  const start = momentOf(tree, Math.min(iteration ?? Infinity, tree.last + 1), backup);
  const view = new TreeView(tree, start, tree.nodes[node] ?? tree.nodes[0], () => {
    moved();
    panel.scrollTop = 0;
  });
  const select = (it) => view.select(it);
  const replay = replayBar(tree, backup, start, (moment) => {
    view.show(moment);
    moved();
  });
  describe();
  const tools = treeTools(view, `${row.problem} ${arm.label}`, stored);
  return {
    element: el("div.explorer", null, el("div.card.stage", null, tools, view.element, treeKey(), replay), panel),
    select(id) {
      if (tree.nodes[id]) select(tree.nodes[id]);
      view.element.scrollIntoView({ block: "nearest" });
    },
  };
}

function treeTools(view, title, stored) {
  const { tree } = view;
  const wrong = tree.nodes.filter((node) => node.notes?.wrong_prediction != null);
  const nextWrong = () => view.select(wrong.find((node) => node.id > view.selected.id) ?? wrong[0]);
  return el("div.toolbar", null,
    el("span.group", null,
      quietButton("−", () => view.zoomBy(1 / 1.4), "Zoom out"),
      quietButton("+", () => view.zoomBy(1.4), "Zoom in"),
      quietButton("Fit", () => view.fit()),
      quietButton("Unfold all", () => view.unfold(tree.nodes)),
      quietButton("Fold to path", () => view.unfold(chosenUnfolded(tree))),
      wrong.length > 0 && quietButton(`Next wrong prediction (${wrong.length})`, nextWrong)),
    checkbox("Untried actions", true, (on) => view.showUntried(on)),
    el("span.muted.size", null, plural(tree.nodes.length, "node")),
    el("span.group", null,
      quietButton("Save SVG", () => saveSvg(title, wholeDrawing(view))),
      quietButton("Save JSON", () => download(title, "json", "application/json", JSON.stringify(stored)))));
}

function answerCard({ plan, answer, reward }, stored) {
  if (!plan?.length && answer == null) return null;
  // The steps read as in the tree's boxes, where a task may word them otherwise than in its plan.
  const inTree = stored?.path.map((id) => stored.nodes[id]?.action);
  const actions = inTree?.length === plan.length && inTree.every(Boolean) ? inTree : plan;
  const steps = el("pre", null, actions.map((action, at) => `${at + 1}. ${action}`).join("\n"));
  return card("Chosen path", null, facts([["answer", answer], ["return", formatScore(reward)]]), steps);
}

function candidatesCard({ candidates = [] }, select) {
  const end = ({ path }) => path.at(-1) ?? 0;
  const link = (id) => el("button.quiet", { onclick: () => select(id) }, `node ${id}`);
  const scoreNames = [...new Set(candidates.flatMap((candidate) => Object.keys(candidate.scores ?? {})))];
  const scoreColumn = (name) => (
    numberColumn(words(name), ({ scores }) => scores?.[name], (score) => formatDigits(score, MOST_SCORE_DIGITS)));
  const hasVerdicts = scoreNames.length === 0 || candidates.some((candidate) => candidate.right);
  const columns = [
    { name: "ends at", value: end, show: link },
    ...(hasVerdicts ? [{ name: "right", value: (it) => (it.right ? "yes" : "no") }] : []),
    ...d3.sort(scoreNames, (name) => name !== "score").map(scoreColumn),
    { name: "answer", value: (it) => it.answer },
    numberColumn("return", (it) => it.reward, formatScore),
    numberColumn("votes", (it) => it.votes),
    numberColumn("steps", (it) => it.path.length),
  ];
  return candidates.length > 0 && tableCard("Finished paths", columns, candidates);
}
