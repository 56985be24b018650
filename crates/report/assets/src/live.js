// A page that `branchwise watch` serves. It fetches the run's data when that has changed, and shows it in place.

const MILLISECONDS_BETWEEN_POLLS = 2000;
const MILLISECONDS_TO_ANSWER = 60_000;
/** A large run is fetched less often: the page rests this many times as long as the last update took. */
const REST_PER_UPDATE = 3;
/** For this long after it last moved, a table or a list counts as being scrolled. */
const MILLISECONDS_OF_GLIDE = 200;

const LIVE_STATES = {
  current: "Live",
  waiting: "Live: new results wait",
  unreadable: "Live: the run cannot be read just now. Trying again",
  lost: "Not live: the server does not answer",
};

/** The page's policy lets it ask its own server. A second policy takes that away from a page that is not live. */
function forbidConnections() {
  document.head.append(el("meta", { "http-equiv": "Content-Security-Policy", content: "connect-src 'none'" }));
}

/** Gives a function that tells whether the reader is in the middle of something that an update would break off. */
function watchReader() {
  const main = document.querySelector("main");
  let lastScroll = -Infinity;
  let isComposing = false;
  main.addEventListener("scroll", () => (lastScroll = performance.now()), { capture: true });
  main.addEventListener("compositionstart", () => (isComposing = true));
  main.addEventListener("compositionend", () => (isComposing = false));
  const openList = CSS.supports("selector(:open)") ? "select:open" : "select:focus";
  return () => isComposing || performance.now() - lastScroll < MILLISECONDS_OF_GLIDE
    || main.querySelector(`${openList}, :active`) != null || !getSelection().isCollapsed;
}

/** What `read` makes of the server's answer. Null if there is none, or only a part of one. */
async function askServer(path, read) {
  try {
    const response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(MILLISECONDS_TO_ANSWER) });
    return response.ok ? await read(response) : null;
  } catch {
    return null;
  }
}

/** `version` is that of the page's data. If the server did not say, its first answer stands in. */
function goLive(version, onData) {
  const isBusy = watchReader();
  const status = el("span.status", { role: "status", "aria-label": "Live" }, LIVE_STATES.current);
  const updateNow = quietButton("Update now", async () => showState(await catchUp(() => false)));
  const pause = keptSwitch("Pause", "pause", false, () => {});
  updateNow.hidden = true;
  document.getElementById("theme").before(el("span.group.live", null, status, updateNow, pause));

  /** Gives the state that the page is in afterwards. */
  async function catchUp(mustWait) {
    const latest = await askServer("/version", (response) => response.text());
    if (latest == null) return "lost";
    version ??= latest;
    if (latest === version) return "current";
    if (mustWait()) return "waiting";
    const data = await askServer("/data", (response) => response.json());
    if (data == null) return "unreadable";
    if (mustWait()) return "waiting";
    onData(data);
    version = String(data.version);
    return "current";
  }

  function showState(state) {
    if (status.textContent !== LIVE_STATES[state]) status.textContent = LIVE_STATES[state];
    status.classList.toggle("lost", state === "lost" || state === "unreadable");
    updateNow.hidden = state !== "waiting";
  }

  async function poll() {
    const start = performance.now();
    try {
      showState(await catchUp(() => isOn("pause") || isBusy()));
    } finally {
      const spent = performance.now() - start;
      setTimeout(poll, Math.min(MILLISECONDS_TO_ANSWER, Math.max(MILLISECONDS_BETWEEN_POLLS, REST_PER_UPDATE * spent)));
    }
  }

  poll();
}
