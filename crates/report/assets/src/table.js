// A table that sorts, pages and saves.
//
// A column is {name, value(row)}, where the value is what is sorted and saved. It may also have `show(value, row)` for
// the cell's content, a shorter `head`, `number` to align it right, and `csv`, a list of columns to save in its place.

const ROWS_PER_PAGE = 50;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function numberColumn(name, value, show = formatNumber) {
  return { name, value, show, number: true };
}

/** Two bounds in one cell, which are saved as two. */
function intervalColumn(name, interval, show) {
  const bound = (at) => (row) => interval(row)?.[at];
  return {
    ...numberColumn(name, bound(0), (low, row) => (low == null ? MISSING : interval(row).map(show).join(" to "))),
    csv: [{ name: `${name} low`, value: bound(0) }, { name: `${name} high`, value: bound(1) }],
  };
}

/** Missing values come last in either direction. */
function sortRows(rows, { column, sign }) {
  if (!column) return rows;
  const compare = ([a], [b]) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "number" && typeof b === "number" ? a - b : naturalOrder(String(a), String(b)));
  };
  return rows.map((row) => [column.value(row), row]).sort(compare).map(([, row]) => row);
}

function tableCell(column, row) {
  const value = column.value(row);
  const content = column.show ? column.show(value, row) : String(value ?? MISSING);
  const title = typeof value === "string" && value.length > 40 ? value : null;
  return el(column.number ? "td.number" : "td", { title }, content);
}

/** Holds each table's head at the top of the window. A sticky one would stick to the box that scrolls sideways. */
function keepHeadsInSight() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    const { top, height } = table.getBoundingClientRect();
    const lowest = height - 2 * table.tHead.offsetHeight;
    table.tHead.style.translate = `0 ${Math.max(0, Math.min(Math.floor(-top), lowest))}px`;
  }
}

/**
 * A card with a table. Its sorting and its page are kept in the address. `inLatex` names the columns that its LaTeX
 * has at first.
 */
function tableCard(title, columns, rows, { caption, inLatex } = {}) {
  const [sortKey, reverseKey, pageKey] = ["sort", "reverse", "page"].map((key) => `${slug(title)}.${key}`);
  let page;
  let sorted;
  const [body, range] = [el("tbody"), el("span.muted")];
  const turn = (step) => {
    address.set({ [pageKey]: page + step > 0 ? page + step + 1 : null });
    showPage();
  };
  const [back, forward] = [quietButton("Previous", () => turn(-1)), quietButton("Next", () => turn(1))];
  const heads = columns.map(({ name, head = name, number }) => {
    const onclick = () => {
      const reverse = address.get(sortKey) === name && !isOn(reverseKey);
      address.set({ [sortKey]: name, [reverseKey]: reverse ? "on" : null, [pageKey]: null });
      sort();
    };
    const button = el("button.plain", { onclick, title: head === name ? null : name }, head);
    return el(number ? "th.number" : "th", { scope: "col" }, button);
  });

  function sort() {
    const column = columns.find((it) => it.name === address.get(sortKey));
    sorted = sortRows(rows, { column, sign: isOn(reverseKey) ? -1 : 1 });
    const direction = isOn(reverseKey) ? "descending" : "ascending";
    heads.forEach((head, at) => head.setAttribute("aria-sort", columns[at] === column ? direction : "none"));
    showPage();
  }

  function showPage() {
    const asked = Number.parseInt(address.get(pageKey), 10) || 1;
    page = Math.max(1, Math.min(asked, Math.ceil(rows.length / ROWS_PER_PAGE))) - 1;
    const [start, end] = [page * ROWS_PER_PAGE, Math.min(rows.length, (page + 1) * ROWS_PER_PAGE)];
    fill(body, sorted.slice(start, end).map((row) => el("tr", null, columns.map((it) => tableCell(it, row)))));
    range.textContent = `${formatNumber(start + 1)} to ${formatNumber(end)} of ${formatNumber(rows.length)}`;
    [back.disabled, forward.disabled] = [start === 0, end === rows.length];
    requestAnimationFrame(keepHeadsInSight);
  }

  function save() {
    const saved = columns.flatMap((column) => column.csv ?? column);
    saveCsv(title, [saved.map((it) => it.name), ...sorted.map((row) => saved.map((it) => it.value(row)))]);
  }

  const chooser = latexChooser(title, columns, rows, inLatex);
  const latex = () => latexTable(chooser.chosenColumns(), sorted);
  sort();
  return card(
    title,
    el("span.group", null,
      quietButton("Save CSV", save),
      quietButton("Save LaTeX", () => download(title, "tex", "application/x-tex", latex())),
      copyButton("Copy LaTeX", latex)),
    el("div.scroll", null, el("table", null, el("thead", null, el("tr", null, heads)), body)),
    rows.length > ROWS_PER_PAGE && el("div.pager", null, range, back, forward),
    note(caption),
    chooser.element,
  );
}
