// Hiding arms, and picking some out. The address lists their labels under "hide" and "pick".

const BEST_FEW = 10;
/** The opacity of the other arms while some are picked out. */
const FADED = 0.18;

/**
 * The report without its hidden arms, which stay in `allArms`, and with the chosen `measure` and the `axes` of its
 * curves. Also sets each arm's looks, `picked` and `opacity`.
 */
function shownPart(wholeReport) {
  const measure = chosenMeasure(wholeReport);
  const report = { ...wholeReport, measure, axes: curveAxes(wholeReport.arms, measure) };
  setArmLooks(report.arms, chosenAxis(report.axes)?.setting);
  const [hidden, picked] = ["hide", "pick"].map((key) => new Set(address.getAll(key)));
  const arms = report.arms.filter((arm) => !hidden.has(arm.label));
  for (const arm of arms) arm.picked = picked.has(arm.label);
  const somePicked = arms.some((arm) => arm.picked);
  for (const arm of arms) arm.opacity = somePicked && !arm.picked ? FADED : 1;
  if (arms.length === report.arms.length) return { ...report, allArms: arms };
  const shownOf = (line) => new Map([...line.searches].filter(([arm]) => !hidden.has(arm.label)));
  const lines = report.lines.map((line) => ({ ...line, searches: shownOf(line) })).filter((it) => it.searches.size > 0);
  return { ...report, allArms: report.arms, arms, lines, searches: arms.flatMap((arm) => arm.searches) };
}

function armChooser(arms, measure, onChange) {
  const labelsOf = (some) => some.map((arm) => arm.label);
  const merit = (arm) => meritOf(arm, measure);
  const summary = el("span");
  const filter = keptSearch("Arms whose name has", "arm-name", describe);
  const matching = () => arms.filter((arm) => arm.label.toLowerCase().includes(filter.value.toLowerCase()));
  const rows = arms.map((arm) => {
    const show = checkbox(armName(arm), true, (on) => change("hide", [arm], !on));
    const pick = checkbox("pick out", false, (on) => change("pick", [arm], on));
    show.control.setAttribute("aria-label", `Show ${arm.label}`);
    pick.control.setAttribute("aria-label", `Pick out ${arm.label}`);
    return { arm, show, pick, element: el("li", null, show, pick) };
  });

  function describe() {
    const [hidden, picked] = ["hide", "pick"].map((key) => d3.intersection(address.getAll(key), labelsOf(arms)));
    const listed = new Set(matching());
    for (const { arm, show, pick, element } of rows) {
      show.control.checked = !hidden.has(arm.label);
      pick.control.checked = picked.has(arm.label);
      element.hidden = !listed.has(arm);
    }
    summary.textContent = `Hide or pick out arms: ${arms.length - hidden.size} of ${arms.length} shown`
      + (picked.size > 0 ? `, ${picked.size} picked out` : "");
  }

  function change(key, some, listed) {
    setListed(key, labelsOf(some), listed);
    describe();
    onChange();
  }

  function showOnly(some) {
    address.set({ hide: labelsOf(arms) });
    change("hide", some, false);
  }

  function reset() {
    filter.value = "";
    address.set({ pick: null, "arm-name": null });
    showOnly(arms);
  }

  const methods = d3.groups(arms, (arm) => arm.method).map(([, own]) => own);
  const bestFew = () => d3.sort(matching(), (arm) => -merit(arm)).slice(0, BEST_FEW);
  const tools = el("div.toolbar", null,
    labelled(filter),
    el("span.group", null,
      quietButton("Show these", () => change("hide", matching(), false)),
      quietButton("Hide these", () => change("hide", matching(), true)),
      quietButton("Pick out these", () => change("pick", matching(), true))),
    el("span.group", null,
      arms.length > BEST_FEW && quietButton(`Only the best ${BEST_FEW}`, () => showOnly(bestFew())),
      methods.length < arms.length && quietButton("Only the best of each method", () => (
        showOnly(methods.map((own) => d3.greatest(own, merit))))),
      quietButton("Reset", reset)));
  describe();
  return el("section.card.chooser", { "aria-label": "Shown arms" },
    keptDetails(summary, "chooser", tools, el("ul.ticks", null, rows.map((row) => row.element))));
}

/** An arm's mark and its short label. */
function armName(arm) {
  const mark = el("span", { style: `color: ${arm.colour}`, "aria-hidden": true }, arm.control ? "○ " : "● ");
  return el("span", { title: arm.label }, mark, arm.shortLabel);
}
