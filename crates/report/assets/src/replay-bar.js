// The slider that replays a search. Its last stop, one past the last iteration, is the result.

const MILLISECONDS_PER_ITERATION = 700;

function replayBar(tree, backup, first, onMoment) {
  const end = tree.last + 1;
  const slider = el("input", { type: "range", min: 0, max: end, value: first.iteration, "aria-label": "Iteration" });
  const [position, story] = [el("output"), el("p")];
  const play = quietButton("Play", () => (timer ? pause() : start()));
  let timer = null;
  const after = (iteration) => tree.eventful.find((it) => it > iteration) ?? end;
  const before = (iteration) => tree.eventful.findLast((it) => it < iteration) ?? 0;

  function describe(moment) {
    position.textContent = moment.final ? "Result" : `Iteration ${moment.iteration} of ${tree.last}`;
    slider.setAttribute("aria-valuetext", position.textContent);
    story.textContent = narrate(moment, moment.final ? null : momentOf(tree, before(moment.iteration), backup));
  }

  function moveTo(iteration) {
    slider.value = iteration;
    const moment = momentOf(tree, slider.valueAsNumber, backup);
    describe(moment);
    onMoment(moment);
  }

  function stopAt(iteration) {
    pause();
    moveTo(iteration);
  }

  function pause() {
    clearInterval(timer);
    [timer, play.textContent] = [null, "Play"];
  }

  function start() {
    if (slider.valueAsNumber === end) moveTo(0);
    play.textContent = "Pause";
    timer = setInterval(() => {
      if (slider.offsetParent) moveTo(after(slider.valueAsNumber));
      if (!slider.offsetParent || slider.valueAsNumber === end) pause();
    }, MILLISECONDS_PER_ITERATION);
  }

  slider.addEventListener("input", () => stopAt(slider.valueAsNumber));
  describe(first);
  const back = quietButton("‹", () => stopAt(before(slider.valueAsNumber)), "Previous iteration");
  const forward = quietButton("›", () => stopAt(after(slider.valueAsNumber)), "Next iteration");
  return el("div.toolbar.replay", null, el("span.group", null, play, back, forward), slider, position, story);
}
