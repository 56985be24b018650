// Saving and copying: text, tables as CSV, and drawings as SVG.

/** What every saved figure and table of the view on show must say of its data, if anything. */
let savedNote = null;

function setSavedNote(text) {
  savedNote = text;
}

function download(title, extension, type, text) {
  const url = URL.createObjectURL(new Blob([text], { type }));
  el("a", { href: url, download: `${slug(title)}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Whether it worked. A notebook's frame may not use the clipboard's interface, but may copy what is selected. */
function copyText(text) {
  const [focused, area] = [document.activeElement, el("textarea", { style: "position: fixed; top: 0; opacity: 0" })];
  area.value = text;
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  focused?.focus({ preventScroll: true });
  return copied;
}

/** A button that copies `text()`, and says for a moment that it has. */
function copyButton(name, text) {
  const button = quietButton(name, () => {
    button.textContent = copyText(text()) ? "Copied" : "The browser refused";
    setTimeout(() => (button.textContent = name), 1500);
  });
  return button;
}

/** Numbers stay numbers. Text that a spreadsheet would take for a formula gets an apostrophe in front. */
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const formula = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(value) && !/^-\d+(\.\d+)?$/.test(value);
  // A spreadsheet that splits at semicolons or tabs would start a cell there, whatever the quotes say.
  const text = (formula ? `'${value}` : value).replace(/([;\t])(?=[\s"]*[=+\-@])/g, "$1'");
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The note is a column, since CSV has no comments. */
function saveCsv(title, [head, ...body]) {
  const rows = savedNote ? [[...head, "note"], ...body.map((row) => [...row, savedNote])] : [head, ...body];
  download(title, "csv", "text/csv", rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join(""));
}

const SAVED_STYLES = [
  "fill", "stroke", "stroke-width", "stroke-dasharray", "opacity", "font-family", "font-size", "font-weight",
  "text-anchor",
];

/** Writes a line under a drawing, which grows to hold it. */
function addFootnote(svg, text) {
  const box = svg.viewBox.baseVal;
  const width = Math.max(box.width, Math.ceil(textWidth(text)) + 8);
  const height = box.height + LEGEND_ROW_HEIGHT;
  d3.select(svg).append("text").text(text)
    .attr("x", box.x + 2).attr("y", box.y + height - 5).attr("text-anchor", "start").attr("fill", "var(--muted)");
  d3.select(svg).attr("viewBox", [box.x, box.y, width, height].join(" ")).attr("width", width).attr("height", height);
}

/** Saves a drawing in the light colours, with its styles written out so that any editor shows it alike. */
function saveSvg(title, drawing, footnote) {
  const svg = drawing.cloneNode(true);
  if (footnote) addFootnote(svg, footnote);
  if (savedNote) addFootnote(svg, `${savedNote}.`);
  svg.querySelectorAll('style, [aria-label="tip"]').forEach((it) => it.remove());
  const { x, y, width, height } = svg.viewBox.baseVal;
  d3.select(svg).insert("rect", ":first-child")
    .attr("x", x).attr("y", y).attr("width", width).attr("height", height).attr("fill", "white");
  const stage = el("div.plot", { style: "color-scheme: light; color: var(--text); position: fixed; top: 100%" }, svg);
  document.body.append(stage);
  const elements = [svg, ...svg.querySelectorAll("*")];
  const styles = new Map(elements.map((element) => {
    const style = getComputedStyle(element);
    return [element, SAVED_STYLES.map((name) => style.getPropertyValue(name).replace("currentcolor", style.color))];
  }));
  stage.remove();
  for (const [element, values] of styles) {
    SAVED_STYLES.forEach((name, at) => {
      const inherited = name !== "opacity" && styles.get(element.parentNode)?.[at] === values[at];
      if (inherited || (name === "opacity" && values[at] === "1")) element.removeAttribute(name);
      else element.setAttribute(name, values[at]);
    });
  }
  // Models write control characters, which XML forbids.
  const xml = new XMLSerializer().serializeToString(svg).replace(/[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
  download(title, "svg", "image/svg+xml", xml);
}
