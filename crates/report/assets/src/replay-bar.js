// The slider that replays a search. Its last stop, one past the last iteration, is the result.

const MILLISECONDS_PER_ITERATION = 700;

function replayBar(tree, backup, onMoment) {
  const end = tree.last + 1;
  const slider = el("input", { type: "range", min: 0, max: end, value: end, "aria-label": "Iteration" });
  const [position, story] = [el("output"), el("p")];
  const play = quietButton("Play", () => (timer ? pause() : start()));
  let timer = null;

  function describe(moment) {
    position.textContent = moment.final ? "Result" : `Iteration ${moment.iteration} of ${tree.last}`;
    slider.setAttribute("aria-valuetext", position.textContent);
    story.textContent = narrate(moment, moment.final ? null : momentOf(tree, moment.iteration - 1, backup));
  }

  function moveTo(iteration) {
    slider.value = iteration;
    const moment = momentOf(tree, slider.valueAsNumber, backup);
    describe(moment);
    onMoment(moment);
  }

  function step(by) {
    pause();
    moveTo(slider.valueAsNumber + by);
  }

  function pause() {
    clearInterval(timer);
    [timer, play.textContent] = [null, "Play"];
  }

  function start() {
    if (slider.valueAsNumber === end) moveTo(0);
    play.textContent = "Pause";
    timer = setInterval(() => {
      if (slider.offsetParent) moveTo(slider.valueAsNumber + 1);
      if (!slider.offsetParent || slider.valueAsNumber === end) pause();
    }, MILLISECONDS_PER_ITERATION);
  }

  slider.addEventListener("input", () => step(0));
  describe(momentOf(tree, end, backup));
  const [back, forward] = [["‹", -1, "Previous iteration"], ["›", 1, "Next iteration"]].map(([text, by, label]) => (
    quietButton(text, () => step(by), label)));
  return el("div.toolbar.replay", null, el("span.group", null, play, back, forward), slider, position, story);
}
