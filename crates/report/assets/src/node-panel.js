// Everything that is known of one node.

const STATUS_MEANINGS = {
  untried: "listed, but not taken",
  open: "taken, but not expanded",
  expanded: "expanded",
  goal: "meets the goal",
  terminal: "the path ends here",
  depth: "at the depth limit",
  dead_end: "a dead end",
  cycle: "repeats a state on its own path",
  merged: "repeats a state reached elsewhere",
};
const HOOK_PURPOSES = { actions: "Listing and rating the next actions", step: "Taking this step", value: "Its value" };
const PROMPT_END_LENGTH = 240;

function nodePanel(node, { run, tree, moment, select }) {
  const { visits, q, status } = moment.figures(node);
  const taken = status !== "untried";
  const { wrong_prediction: wrong, ...notes } = (taken && node.notes) || {};
  const link = (text, id) => tree.nodes[id]
    && el("p", null, el("button.plain.link", { onclick: () => select(tree.nodes[id]) }, `${text} node ${id}`));
  const about = [`Node ${node.id}`, moment.shows(node) ? STATUS_MEANINGS[status] : "not listed yet"];
  if (moment.final && node.parent && tree.chosen.has(node)) about.push("on the chosen path");
  return [
    el("h2", null, nodeLabel(node)),
    el("p.muted", null, about.join(" · ")),
    taken && link("The same state as", node.same_as),
    link("A further outcome of the action of", node.outcome_of),
    facts([
      ["visits", formatNumber(visits)],
      ["Q", formatScore(q)],
      ["prior", node.parent && formatScore(node.prior)],
      ["value", taken && node.value !== undefined ? formatScore(node.value) : null],
      ["depth", node.depth],
      ["iteration", taken && node.parent ? node.iteration : null],
    ]),
    wrong != null && el("p.notice.error", null, el("strong", null, "The world model was wrong here.\n"), wrong),
    taken && node.state != null && [el("h3", null, "State"), el("pre.state", null, node.state)],
    taken && rewardSection(node.rewards ?? {}),
    Object.entries(notes).map(([name, text]) => [
      el("h3", null, sentenceCase(words(name))),
      name === "diff" ? diffBlock(text) : el("pre", null, text),
    ]),
    taken && (node.calls ?? []).map((call) => callSection(run, call)),
  ];
}

function valueRows(pairs) {
  const row = ([name, value]) => el("tr", null, el("td", null, name), el("td.number", null, value));
  return el("table", null, el("tbody", null, pairs.map(row)));
}

function rewardSection(rewards) {
  const parts = Object.entries(rewards).map(([name, value]) => [name, formatScore(value)]);
  const total = formatNumber(d3.sum(Object.values(rewards), (value) => value ?? -Infinity));
  const sum = parts.length > 1 ? [["total", total].map((text) => el("strong", null, text))] : [];
  return parts.length > 0 && [el("h3", null, "Reward"), valueRows([...parts, ...sum])];
}

function diffBlock(diff) {
  const kind = (line) => {
    if (/^(@@|diff |--- |\+\+\+ )/.test(line)) return ".hunk";
    return line.startsWith("+") ? ".added" : line.startsWith("-") ? ".removed" : "";
  };
  return el("pre.diff", null, diff.trimEnd().split("\n").map((line) => el(`span${kind(line)}`, null, `${line}\n`)));
}

/** Shows a prompt's end. Its start, mostly examples that every prompt shares, is folded. */
function promptBlock(run, index) {
  const block = el("div.prompt");
  promptPieces(run, index).then((pieces) => {
    const text = pieces.join("");
    if (text.length < 1.5 * PROMPT_END_LENGTH) return fill(block, el("pre", null, text));
    const limit = text.length - PROMPT_END_LENGTH;
    const lineStart = text.lastIndexOf("\n", limit) + 1;
    const cut = limit - lineStart < PROMPT_END_LENGTH / 2 ? lineStart : text.indexOf(" ", limit) + 1 || limit;
    const summary = el("summary", null, `The first ${plural(cut, "character")}`);
    fill(block, el("details", null, summary, el("pre", null, text.slice(0, cut))), el("pre", null, text.slice(cut)));
  }, (error) => fill(block, notice(`The prompt cannot be read: ${error.message}`)));
  return block;
}

function callSection(run, { hook, model, kind, prompt, replies }) {
  const generated = ({ text, logprob }) => [
    el("pre.reply", null, text),
    logprob != null && note(`log-probability ${formatNumber(logprob)}`),
  ];
  const rated = replies.map(({ text, logprob }) => [el("code", null, text), formatNumber(logprob)]);
  const heading = { generate: "Reply", score: "Continuations and their log-probabilities", reward: "Verdict" }[kind];
  return el("section.call", null,
    el("h3", null, `${HOOK_PURPOSES[hook] ?? hook}: prompt to “${model}”`),
    promptBlock(run, prompt),
    el("h3", null, heading ?? "Reply"),
    kind === "generate" ? replies.map(generated) : valueRows(rated));
}
