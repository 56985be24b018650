// Tables as LaTeX, with the rules of the package booktabs.

const LATEX_SIGNS = {
  "\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}", "<": "\\textless{}",
  ">": "\\textgreater{}", "|": "\\textbar{}", "`": "\\textasciigrave{}",
  "&": "\\&", "%": "\\%", "$": "\\$", "#": "\\#", "_": "\\_", "{": "\\{", "}": "\\}",
  // At the start of a row, the line break before it would take these as its own.
  "[": "{[}", "]": "{]}", "*": "{*}",
  "−": "$-$", "–": "--", "·": "$\\cdot$", "×": "$\\times$",
  "→": "$\\to$", "∞": "$\\infty$", "…": "\\ldots{}",
};

/** In points: the text of an A4 page with margins of an inch, and LaTeX's padding of a column. */
const LATEX_PAGE_WIDTH = 450;
const LATEX_COLUMN_PADDING = 12;
/** The width of a digit, and about that of a letter, in LaTeX's font at 10 points. */
const POINTS_PER_LETTER = 5;
/** A column's width is judged by its first rows. */
const ROWS_MEASURED = 100;

function latexText(text) {
  const oneLine = text.replace(/[\s\p{Cc}]+/gu, " ").trim();
  // Two hyphens in a row would be set as a dash.
  const escape = (sign, at) => (sign === "-" && oneLine[at + 1] === "-" ? "-{}" : LATEX_SIGNS[sign] ?? sign);
  return oneLine.replace(/./g, escape).replace(/\$\\times\$10([⁰¹²³⁴⁵⁶⁷⁸⁹]+)/g, (_, power) => (
    `$\\times 10^{${power.normalize("NFKC")}}$`));
}

/** Numbers are rounded as on the page, and names are whole. */
function plainCell(column, row) {
  const value = column.value(row);
  if (column.number) return column.show(value, row);
  return typeof value === "number" ? formatNumber(value) : String(value ?? MISSING);
}

/** In points. */
function latexWidth(column, rows) {
  const texts = [column.name, ...rows.slice(0, ROWS_MEASURED).map((row) => plainCell(column, row))];
  return POINTS_PER_LETTER * d3.max(texts, (text) => text.length) + LATEX_COLUMN_PADDING;
}

/** As many of the first columns as fit a page, and at least two. */
function fittingColumns(columns, rows) {
  let width = 0;
  const firstOver = columns.findIndex((column) => (width += latexWidth(column, rows)) > LATEX_PAGE_WIDTH);
  return firstOver < 0 ? columns : columns.slice(0, Math.max(2, firstOver));
}

/** Gives {element, chosenColumns()}: the checkboxes for the columns of a table's LaTeX, kept in the address. */
function latexChooser(title, shownColumns, rows, defaultNames) {
  const key = `${slug(title)}.latex`;
  const columns = shownColumns.flatMap((column) => (column.number ? column : column.csv ?? column));
  const named = (names) => columns.filter((column) => names.includes(column.name));
  const defaults = defaultNames ? named(defaultNames) : fittingColumns(columns, rows);
  const summary = el("span");
  const boxes = new Map(columns.map((column) => [column, checkbox(column.name, false, choose)]));

  function chosenColumns() {
    const listed = named(address.getAll(key));
    return listed.length > 0 ? listed : defaults;
  }

  function choose() {
    address.set({ [key]: columns.filter((column) => boxes.get(column).control.checked).map((column) => column.name) });
    describe();
  }

  function describe() {
    const included = chosenColumns();
    for (const [column, { control }] of boxes) {
      control.checked = included.includes(column);
      control.disabled = control.checked && included.length === 1;
    }
    summary.textContent = `Columns in LaTeX: ${included.length} of ${columns.length}`;
  }

  describe();
  const element = keptDetails(summary, `${key}-columns`, el("div.toolbar.options", null, [...boxes.values()]));
  element.classList.add("latex");
  return { element, chosenColumns };
}

/** A table that is wider than a page is scaled down to the line. */
function latexTable(columns, rows) {
  const line = (cells) => `${cells.map(latexText).join(" & ")} \\\\`;
  const footnote = savedNote && `\\multicolumn{${columns.length}}{l}{\\footnotesize ${latexText(savedNote)}.} \\\\`;
  const tabular = [
    `\\begin{tabular}{${columns.map((column) => (column.number ? "r" : "l")).join("")}}`,
    "\\toprule",
    line(columns.map((column) => column.name)),
    "\\midrule",
    ...rows.map((row) => line(columns.map((column) => plainCell(column, row)))),
    "\\bottomrule",
    ...(footnote ? [footnote] : []),
    "\\end{tabular}",
  ].join("\n");
  const fits = d3.sum(columns, (column) => latexWidth(column, rows)) <= LATEX_PAGE_WIDTH;
  if (fits) return `% Needs \\usepackage{booktabs}.\n${tabular}\n`;
  return `% Needs \\usepackage{booktabs,graphicx}.\n\\resizebox{\\linewidth}{!}{%\n${tabular}}\n`;
}
