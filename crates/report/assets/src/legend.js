// A figure's key. It is drawn into the figure itself, so that it is saved with it.
//
// An entry is {label, colour}. It may be `hollow`, and have a `symbol` (null for none), a `line` and an `opacity`.

const DASHES = { solid: null, dashed: "6 4", dotted: "1.5 3.5" };
const LEGEND_ROW_HEIGHT = 18;
/** The room beside the longest label. */
const LEGEND_MARK_WIDTH = 36;

/** The first `most` entries, those that are picked out before the others, and a count of the rest. */
function briefLegend(entries, most) {
  if (entries.length <= most + 1) return entries;
  const rest = { label: `and ${entries.length - most} more: enlarge to see all`, symbol: null };
  return [...d3.sort(entries, (entry) => -(entry.opacity ?? 1)).slice(0, most), rest];
}

/** Labels are cut to `mostLabelWidth`, and to the figure's width. */
function addLegend(svg, entries, mostLabelWidth = Infinity) {
  const width = Number(svg.getAttribute("width"));
  const labelWidth = Math.min(mostLabelWidth, width - LEGEND_MARK_WIDTH);
  const labels = distinctLabels(entries.map((entry) => entry.label), labelWidth);
  const markWidth = entries.some((entry) => entry.line) ? 24 : 10;
  const widthOf = ({ label }) => markWidth + 6 + textWidth(labels.get(label)) + 18;
  // Entries that need more than one row are set in columns.
  const columnWidth = d3.sum(entries, widthOf) > width ? d3.max(entries, widthOf) : null;
  const legend = d3.select(svg).append("g").attr("aria-label", "legend").attr("text-anchor", "start");
  let [x, y] = [0, Number(svg.getAttribute("height")) + 14];
  for (const entry of entries) {
    const room = columnWidth ?? widthOf(entry);
    if (x > 0 && x + room - 18 > width) [x, y] = [0, y + LEGEND_ROW_HEIGHT];
    const group = legend.append("g").attr("transform", `translate(${x + 2},${y})`);
    if (entry.opacity < 1) group.attr("opacity", 0.45);
    drawLegendMark(group, entry, markWidth);
    group.append("text").attr("x", markWidth + 6).attr("dy", "0.35em").text(labels.get(entry.label));
    if (labels.get(entry.label) !== entry.label) group.append("title").text(entry.label);
    x += room;
  }
  d3.select(svg).attr("height", y + 10).attr("viewBox", `0 0 ${width} ${y + 10}`);
}

function drawLegendMark(group, { colour, hollow, line, symbol = d3.symbolCircle }, width) {
  if (line) {
    group.append("line").attr("x2", width)
      .attr("stroke", colour).attr("stroke-width", 1.8).attr("stroke-dasharray", DASHES[line]);
  }
  if (symbol) {
    group.append("path").attr("d", d3.symbol(symbol, line ? 36 : 56)()).attr("transform", `translate(${width / 2},0)`)
      .attr("fill", hollow ? "var(--card)" : colour).attr("stroke", colour).attr("stroke-width", 1.5);
  }
}
