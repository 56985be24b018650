// A plot in a card, which follows the card's width and saves as SVG.

/**
 * `describe(width)` gives Observable Plot's options, and besides them a `caption` and a `legend` of
 * {label, colour, hollow, symbol}. `controls(redraw)` gives further tools for the card's header.
 */
function figureCard(title, describe, controls = () => []) {
  const [holder, captionHolder] = [el("div.plot"), el("p.note")];
  function redraw() {
    const width = holder.clientWidth;
    if (width === 0) return;
    const { legend, caption, ...options } = describe(width);
    const defaults = { width, height: 280, marginTop: 28, marginRight: 20, marginBottom: 42, marginLeft: 46 };
    const identity = { color: { type: "identity" }, symbol: { type: "identity" } };
    const svg = Plot.plot({ ...defaults, ...identity, ariaLabel: title, ...options });
    if (legend) addLegend(svg, legend);
    fill(holder, svg);
    fill(captionHolder, caption);
  }
  onWidth(holder, redraw);
  const save = quietButton("Save SVG", () => saveSvg(title, holder.firstChild));
  return card(title, [controls(redraw), save], holder, captionHolder);
}

/** Draws the legend into the plot itself, so that it is saved with it. */
function addLegend(svg, entries) {
  const width = Number(svg.getAttribute("width"));
  const legend = d3.select(svg).append("g").attr("aria-label", "legend").attr("text-anchor", "start");
  let [x, y] = [0, Number(svg.getAttribute("height")) + 12];
  for (const { label, colour, hollow, symbol = d3.symbolCircle } of entries) {
    const text = shorten(label, width - 20, true);
    if (x > 0 && x + textWidth(text) + 16 > width) [x, y] = [0, y + 18];
    const entry = legend.append("g").attr("transform", `translate(${x + 6},${y})`);
    entry.append("path").attr("d", d3.symbol(symbol, 56)())
      .attr("fill", hollow ? "none" : colour).attr("stroke", colour).attr("stroke-width", 1.5);
    entry.append("text").attr("x", 10).attr("dy", "0.35em").text(text);
    x += textWidth(text) + 32;
  }
  d3.select(svg).attr("height", y + 10).attr("viewBox", `0 0 ${width} ${y + 10}`);
}

/** The options for a plot with one row for each name. `scale` is "fy" where the rows are facets. */
function namedRows(names, width, { rowHeight = 28, scale = "y" } = {}) {
  const room = Math.min(d3.max(names, textWidth), width * 0.42);
  const tickFormat = (name) => shorten(name, room, true);
  return {
    height: 48 + rowHeight * names.length,
    marginTop: 6,
    marginLeft: room + 16,
    [scale]: { type: "band", domain: names, label: null, tickSize: 0, tickPadding: 8, tickFormat, padding: 0.25 },
  };
}

function axis(label, options) {
  return { label, labelArrow: "none", grid: true, nice: true, tickFormat: formatTick, ...options };
}

function xAxis(label, options) {
  return axis(label, { labelAnchor: "center", labelOffset: 36, ...options });
}

const SHARES = { domain: [0, 1], ticks: 5, tickFormat: d3.format(".0%") };

/** From zero, or logarithmic where the values span orders of magnitude. */
function scaleFor(values) {
  const [least, most] = d3.extent(values.filter((value) => value > 0));
  if (!(most > 50 * least)) return { domain: [0, 1.05 * (most ?? 1)], ticks: 5 };
  const [low, high] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
  const ticks = d3.range(low, high + 1).map((power) => Number(`1e${power}`));
  if (!values.includes(0)) return { type: "log", domain: d3.extent(ticks), ticks, nice: false };
  return { type: "symlog", constant: ticks[0] / 4, domain: [0, ticks.at(-1)], ticks: [0, ...ticks], nice: false };
}
