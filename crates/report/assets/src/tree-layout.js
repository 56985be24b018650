// Which nodes of a tree are unfolded, and where they go. The root is on the left.

const NODE_HEIGHT = 34;
const ROW_HEIGHT = 42;
const COLUMN_GAP = 30;
const ROWS_AT_FIRST = 22;

function nodeLabel(node) {
  // A program's edits all start alike, so they go by the lines that they add.
  const added = node.notes?.diff?.match(/^\+.*/gm)?.map((line) => line.slice(1).trim());
  return node.parent ? (added?.join(" ") ?? node.action ?? "") : "start";
}

/** Wide enough for most actions; the panel has the rest. */
function nodeWidthFor(nodes) {
  const widths = nodes.slice(0, 300).map((node) => textWidth(nodeLabel(node).slice(0, 80)));
  return Math.round(Math.max(112, Math.min(210, d3.quantile(widths, 0.9) + 18)));
}

/** The nodes to unfold so that the chosen path shows. Past a merged node, it goes on elsewhere in the tree. */
function chosenUnfolded(tree) {
  const unfolded = new Set([tree.nodes[0]]);
  for (const end of tree.chosen) {
    for (let node = end.parent; node && !unfolded.has(node); node = node.parent) unfolded.add(node);
  }
  return unfolded;
}

/** The chosen path, and then the most visited nodes while there is room to read them. */
function firstUnfolded(tree) {
  const unfolded = chosenUnfolded(tree);
  const addedRows = (node) => Math.max(0, node.children.length - 1);
  let rows = 1 + d3.sum(unfolded, addedRows);
  for (const node of d3.sort(tree.nodes, (it) => -it.visits, (it) => it.id)) {
    if (unfolded.has(node) || !unfolded.has(node.parent) || rows + addedRows(node) > ROWS_AT_FIRST) continue;
    unfolded.add(node);
    rows += addedRows(node);
  }
  return unfolded;
}

/** A map from each node that is not folded away to its place, {node, x, y}: the middle of its box's left side. */
function layOut(root, childrenOf, nodeWidth) {
  const hierarchy = d3.hierarchy(root, childrenOf);
  const separation = (a, b) => (a.parent === b.parent ? 1 : 1.15);
  d3.tree().nodeSize([ROW_HEIGHT, nodeWidth + COLUMN_GAP]).separation(separation)(hierarchy);
  return new Map(hierarchy.descendants().map(({ data, x, y }) => [data, { node: data, x: y, y: x }]));
}

function boundsOf(places, nodeWidth) {
  const [top, bottom] = d3.extent(places.values(), (place) => place.y);
  const right = d3.max(places.values(), (place) => place.x) + nodeWidth;
  return { x: -12, y: top - ROW_HEIGHT * 0.7, width: right + 48, height: bottom - top + ROW_HEIGHT * 1.4 };
}
