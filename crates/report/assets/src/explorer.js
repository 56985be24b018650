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

/** Gives {element, show(search)}. The pickers stay in place, so that they keep the keyboard's focus. */
function explorerView(report, openTree) {
  const [verdict, body] = [el("div"), el("div.stack")];
  const severalSeeds = report.lines.some((line) => line.seed !== report.lines[0].seed);
  const lineName = (line) => (severalSeeds ? `${line.problem}, seed ${line.seed}` : String(line.problem));
  let current;
  const problem = choice("Problem", report.lines.map((line) => [line, lineName(line)]), null, ({ searches }) => (
    openTree(searches.get(current.arm) ?? [...searches.values()][0])));
  const arm = choice("Arm", report.arms.map((it) => [it, it.label]), null, (it) => (
    openTree(current.line.searches.get(it))));

  async function show(search) {
    if (search === current) return;
    current = search;
    [problem.selectedIndex, arm.selectedIndex] = [report.lines.indexOf(search.line), search.arm.index];
    report.arms.forEach((it) => (arm.options[it.index].disabled = !search.line.searches.has(it)));
    fill(verdict, searchFacts(search.row));
    const content = await searchBody(search).catch((error) => notice(`The tree cannot be shown: ${error.message}`));
    if (search === current) fill(body, isError(search.row) && el("p.notice.error", null, search.row.error), content);
  }

  const pickers = report.searches.length > 1 && [problem, arm].map(labelled);
  return { element: el("div.stack", null, el("div.toolbar", null, pickers, verdict), body), show };
}

function searchFacts(row) {
  const parts = [
    `stop: ${words(row.stop)}`,
    plural(row.iterations, "iteration"),
    plural(row.expansions, "expansion"),
    row.tokens_distinct > 0 && plural(row.tokens_distinct, "token"),
    row.seconds > 0 && `${formatNumber(row.seconds)} s`,
  ];
  return [verdictBadge(row, "span"), " ", el("span.muted", null, parts.filter(Boolean).join(" · "))];
}

async function searchBody(search) {
  const { run, row, index } = search;
  if (run.trees[index] == null) {
    const reason = run.info.trees === "none" ? keptNotice(run) : !isError(row) && leftOutNotice(run, "This run");
    return [reason || notice("This search has no stored tree."), answerCard(row)];
  }
  const stored = await unpack(run.trees[index]);
  const { element, select } = treeExplorer(search, stored);
  const keys = note("Drag to pan and scroll to zoom. In the tree, the arrow keys move between nodes, Enter folds one, "
    + "Home and End go to the ends of the chosen path, and +, − and 0 zoom.");
  return [keptNotice(run, stored), el("div", null, element, keys), answerCard(row), candidatesCard(stored, select)];
}

function treeExplorer({ run, arm, row }, stored) {
  const tree = linkTree(stored);
  const backup = arm.settings.search?.backup;
  const panel = el("aside.card.panel", { "aria-label": "Node", tabindex: 0 });
  const describe = () => fill(panel, nodePanel(view.selected, { run, tree, moment: view.moment, select }));
  const view = new TreeView(tree, momentOf(tree, Infinity, backup), describe);
  const select = (node) => view.select(node);
  const replay = replayBar(tree, backup, (moment) => {
    view.show(moment);
    describe();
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
  const onchange = (event) => view.showUntried(event.target.checked);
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
    el("label", null, el("input", { type: "checkbox", checked: "", onchange }), el("span", null, "Untried actions")),
    el("span.muted.size", null, plural(tree.nodes.length, "node")),
    el("span.group", null,
      quietButton("Save SVG", () => saveSvg(title, wholeDrawing(view))),
      quietButton("Save JSON", () => download(title, "json", "application/json", JSON.stringify(stored)))));
}

function answerCard({ plan, answer, reward }) {
  if (!plan?.length && answer == null) return null;
  const steps = el("pre", null, plan.map((action, at) => `${at + 1}. ${action}`).join("\n"));
  return card("Chosen path", null, facts([["answer", answer], ["return", formatScore(reward)]]), steps);
}

function candidatesCard({ candidates = [] }, select) {
  const end = ({ path }) => path.at(-1) ?? 0;
  const link = (id) => el("button.quiet", { onclick: () => select(id) }, `node ${id}`);
  const columns = [
    { name: "ends at", value: end, show: link },
    { name: "right", value: (it) => (it.right ? "yes" : "no") },
    { name: "answer", value: (it) => it.answer },
    numberColumn("return", (it) => it.reward, formatScore),
    numberColumn("votes", (it) => it.votes),
    numberColumn("steps", (it) => it.path.length),
  ];
  return candidates.length > 0 && tableCard("Finished paths", columns, candidates);
}
