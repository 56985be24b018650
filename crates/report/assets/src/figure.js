// A plot in a card, which follows the card's width, can be enlarged, and saves as SVG.

/** A saved figure has this width whatever the window's, unless its names need more. */
const SAVED_WIDTH = 640;
const SAVED_PLOT_WIDTH = 420;
const LEGEND_ENTRIES_UNLESS_ENLARGED = 12;

/**
 * `describe(width, saving)` gives Observable Plot's options, and besides them a `caption`, a `legend`, and a
 * `footnote`, which ends the caption and is saved with the figure.
 * `tools` go in the card's header, and `above` and `below` around the plot. The card has a method `redraw()`.
 */
function figureCard(title, describe, { tools, above, below, hasWholeKey } = {}) {
  const [holder, captionHolder] = [el("div.plot"), el("p.note")];
  const isEnlarged = () => address.getAll("enlarge").includes(slug(title));
  let drawnWidth;

  function redraw() {
    const width = holder.clientWidth;
    if (width === 0) return;
    drawnWidth = width;
    const options = describe(width, false);
    if (isEnlarged() && !options.hasRows) options.height = Math.max(420, Math.min(0.6 * width, innerHeight - 220));
    if (!isEnlarged() && options.legend?.length > LEGEND_ENTRIES_UNLESS_ENLARGED) {
      if (hasWholeKey) options.legendLabelWidth = Math.max(SHORT_LABEL_WIDTH, width / 3 - 2 * LEGEND_MARK_WIDTH);
      else options.legend = briefLegend(options.legend, LEGEND_ENTRIES_UNLESS_ENLARGED);
    }
    fill(holder, drawFigure(title, { width, ...options }));
    fill(captionHolder, [options.caption, options.footnote].filter(Boolean).join(" "));
  }

  function save() {
    const options = { width: SAVED_WIDTH, ...describe(SAVED_WIDTH, true) };
    const longest = d3.max(options.legend ?? [], (entry) => textWidth(entry.label)) ?? 0;
    options.width = Math.max(options.width, Math.ceil(longest) + LEGEND_MARK_WIDTH);
    saveSvg(title, drawFigure(title, options), options.footnote);
  }

  function showSize() {
    element.classList.toggle("enlarged", isEnlarged());
    enlarge.textContent = isEnlarged() ? "Shrink" : "Enlarge";
  }

  const enlarge = quietButton("Enlarge", () => {
    setListed("enlarge", [slug(title)], !isEnlarged());
    showSize();
    redraw();
    element.scrollIntoView({ block: "nearest" });
  });
  const buttons = el("span.group", null, tools, enlarge, quietButton("Save SVG", save));
  const element = card(title, buttons, above, holder, captionHolder, below);
  element.classList.add("figure");
  showSize();
  onWidth(holder, () => holder.clientWidth !== drawnWidth && redraw());
  return Object.assign(element, { redraw });
}

function drawFigure(title, { legend, legendLabelWidth, caption, footnote, hasRows, ...options }) {
  const defaults = { height: 280, marginTop: 28, marginRight: 20, marginBottom: 42, marginLeft: 46 };
  const identity = { color: { type: "identity" }, symbol: { type: "identity" }, opacity: { type: "identity" } };
  const svg = Plot.plot({ ...defaults, ...identity, ariaLabel: title, ...options });
  if (legend?.length > 0) addLegend(svg, legend, legendLabelWidth);
  return svg;
}

/** The options for a plot with one row for each name. `scale` is "fy" where the rows are facets. */
function namedRows(names, width, { saving, rowHeight = names.length > 16 ? 19 : 28, scale = "y" }) {
  const labels = distinctLabels(names, saving ? Infinity : width * 0.45);
  const room = Math.ceil(d3.max(labels.values(), textWidth));
  const tickFormat = (name) => labels.get(name);
  return {
    hasRows: true,
    width: saving ? Math.max(width, room + SAVED_PLOT_WIDTH) : width,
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

function tickTexts({ domain, ticks, tickFormat }) {
  return d3.scaleLinear().domain(domain).nice(ticks).ticks(ticks).map((tick) => tickFormat(tick));
}

/** How many ticks to ask of a horizontal axis, so that their texts do not touch. */
function ticksAcross(width, scale) {
  return width < 480 || d3.max(tickTexts({ ...scale, ticks: 5 }), (text) => text.length) > 5 ? 2 : 5;
}

/** A margin that holds these texts, and is at least `least` pixels wide. */
function roomFor(texts, least) {
  return Math.max(least, Math.ceil(d3.max(texts, textWidth) ?? 0) + 12);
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
