// Starts the page, and moves between its views.
//
// The files of this folder are joined into one script, in the order of their names, after the libraries. They share
// one scope, and at load none may use another's constants.

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

/** The search whose tree opens first: one with a stored tree, solved if possible, and not by a control. */
function showcase(searches) {
  const merit = ({ run, arm, row, index }) => 4 * (index in run.trees) + 2 * !arm.control + row.solved;
  return d3.greatest(searches, merit);
}

function startPage() {
  const report = readReport(JSON.parse(document.getElementById("data").textContent));
  const { runs, searches, benches } = report;
  const main = document.querySelector("main");
  document.title = document.querySelector("h1").textContent = report.title;
  document.getElementById("theme").addEventListener("click", switchTheme);

  // A route is a view's name, or "tree/RUN/ROW". It is kept in the address, except in a notebook's frame.
  const go = (route) => (window === window.top ? (location.hash = route) : show(route));
  const routeOf = (search) => `tree/${runs.indexOf(search.run)}/${search.index}`;
  const openTree = (search) => go(routeOf(search));
  let [explorer, explored] = [null, showcase(searches)];
  const views = [
    runs.length > 0 && { name: "overview", build: () => overviewView(report) },
    searches.length > 0 && { name: "problems", build: () => problemsView(report, openTree) },
    searches.length > 0 && { name: "tree", build: () => (explorer = explorerView(report, openTree)).element },
    benches.length > 0 && { name: "bench", build: () => benchView(report) },
  ].filter(Boolean);

  // A view is built when first shown, and then kept with its filters and sorting.
  function show(route) {
    const named = (name) => views.find((view) => view.name === name);
    const shown = named(route.split("/")[0]) ?? (searches.length === 1 ? named("tree") : views[0]);
    shown.element ??= main.appendChild(shown.build());
    for (const view of views) {
      view.tab.setAttribute("aria-current", view === shown);
      if (view.element) view.element.hidden = view !== shown;
    }
    if (shown.name !== "tree") return;
    explored = searches.find((search) => routeOf(search) === route) ?? explored;
    explorer.show(explored);
  }

  if (views.length === 0) return fill(main, notice("This report has no runs and no benchmarks."));
  for (const view of views) {
    const onclick = () => (view.name === "tree" ? openTree(explored) : go(view.name));
    view.tab = el("button", { onclick }, sentenceCase(view.name));
  }
  fill(document.querySelector("nav"), views.map((view) => view.tab));
  addEventListener("hashchange", () => show(location.hash.slice(1)));
  show(location.hash.slice(1));
}

addEventListener("DOMContentLoaded", startPage);
