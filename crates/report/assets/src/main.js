// Starts the page, and moves between its views.
//
// The files of this folder are joined into one script, in the order of their names, after the libraries. They share
// one scope, and at load none may use another's constants.

function showTheme() {
  document.documentElement.style.colorScheme = chosen("theme", [[""], ["light"], ["dark"]]);
}

function switchTheme() {
  const { colorScheme } = document.documentElement.style;
  const dark = colorScheme ? colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  address.set({ theme: dark ? "light" : "dark" });
  showTheme();
}

function startPage() {
  const main = document.querySelector("main");
  const embedded = JSON.parse(document.getElementById("data").textContent);
  let report = readReport(embedded);
  if (!report.live) forbidConnections();
  document.getElementById("theme").addEventListener("click", switchTheme);
  addEventListener("scroll", keepHeadsInSight);

  // A view is built from the address whenever it is shown. Only the explorer is kept, with its zoom and its folds.
  const openTree = (search) => address.go("tree", treeAddress(search));
  const explorer = explorerView(openTree);
  const views = [
    { name: "overview", needs: "runs", build: () => overviewView(report) },
    { name: "problems", needs: "searches", build: () => problemsView(report, openTree) },
    { name: "tree", needs: "searches", build: () => explorer.update(report) },
    { name: "bench", needs: "benches", build: () => benchView(report) },
  ];
  for (const view of views) view.tab = el("button", { onclick: () => address.go(view.name) }, sentenceCase(view.name));
  fill(document.querySelector("nav"), views.map((view) => view.tab));

  function show() {
    document.title = document.querySelector("h1").textContent = report.title;
    showTheme();
    const offered = views.filter((view) => report[view.needs].length > 0);
    const named = (name) => offered.find((view) => view.name === name);
    const first = report.searches.length === 1 && !report.live ? named("tree") : offered[0];
    const shown = named(address.view.split("/")[0]) ?? first;
    for (const view of views) {
      view.tab.hidden = !offered.includes(view);
      view.tab.setAttribute("aria-current", view === shown);
    }
    if (!shown) return fill(main, notice("This report has no runs and no benchmarks."));
    setSavedNote(shown.name === "bench" ? null : sampleNote(report.runs));
    const element = shown.build();
    address.view = shown.name;
    if (!element.isConnected) fill(main, element);
  }

  function showNewData(data) {
    report = readReport(data);
    address.refresh();
  }

  address.follow(show);
  if (report.live) goLive(report.version?.toString(), showNewData);
}

addEventListener("DOMContentLoaded", startPage);
