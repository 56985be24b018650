// What the reader has chosen, kept in the address as "#VIEW?key=value&...", so that a link, a reload and the back
// button all give the same page. The scroll position is kept in the history's entry.
//
// A notebook's frame has no address of its own. There the choices last as long as the frame.

/** Browsers refuse a page that rewrites its address several times a second, as a slider would. */
const MILLISECONDS_BETWEEN_WRITES = 350;
/** Choices about the whole page, which the back button leaves as they are. */
const LASTING_KEYS = ["theme", "pause"];

class Address {
  view = "";
  #choices = new URLSearchParams();
  #isOwn = window === window.top;
  #onNavigate;
  #timer = null;
  #isWritten = true;

  /** Calls back now, and whenever the reader goes to another view or through the history. */
  follow(onNavigate) {
    this.#onNavigate = onNavigate;
    if (!this.#isOwn) return onNavigate();
    history.scrollRestoration = "manual";
    addEventListener("popstate", () => this.#read());
    addEventListener("scroll", () => this.#writeSoon());
    this.#read();
  }

  get(key) {
    return this.#choices.get(key);
  }

  getAll(key) {
    return this.#choices.getAll(key);
  }

  /** Changes choices without a new entry in the history. A value may be a list, and null removes its key. */
  set(changes) {
    this.#change(changes);
    this.#writeSoon();
  }

  /** Goes to the top of a view, as a new entry in the history. */
  go(view, changes = {}) {
    this.write();
    this.view = view;
    this.#change(changes);
    if (this.#isOwn && this.#text !== location.hash) history.pushState({ top: 0 }, "", this.#text);
    this.#onNavigate();
    scrollTo(0, 0);
  }

  /** Builds the view again where the reader is, for new data or for a choice that changes all of it. */
  refresh() {
    keepingPlace(this.#onNavigate);
  }

  write() {
    this.#isWritten = true;
    const place = { top: scrollY, height: document.body.offsetHeight };
    if (this.#isOwn) history.replaceState(place, "", this.#text);
  }

  get #text() {
    return this.#choices.size > 0 ? `#${this.view}?${this.#choices}` : `#${this.view}`;
  }

  #change(changes) {
    holdHeight(null);
    for (const [key, value] of Object.entries(changes)) {
      this.#choices.delete(key);
      for (const item of [value ?? []].flat()) this.#choices.append(key, item);
    }
  }

  #writeSoon() {
    this.#isWritten = false;
    if (this.#timer != null) return;
    this.write();
    this.#timer = setTimeout(() => {
      this.#timer = null;
      if (!this.#isWritten) this.#writeSoon();
    }, MILLISECONDS_BETWEEN_WRITES);
  }

  #read() {
    const place = history.state;
    const [view, ...query] = location.hash.slice(1).split("?");
    const before = this.#choices;
    this.view = view;
    this.#choices = new URLSearchParams(query.join("?"));
    // An address without a place was typed or followed, so what it asks for holds.
    const isAskedFor = (key) => place == null && this.#choices.has(key);
    const lasting = LASTING_KEYS.filter((key) => before.has(key) && !isAskedFor(key));
    for (const key of lasting) this.#choices.set(key, before.get(key));
    this.#onNavigate();
    holdHeight(place?.height);
    scrollTo(0, place?.top ?? 0);
    if (lasting.length > 0) this.#writeSoon();
  }
}

const address = new Address();

/** Figures and trees are drawn a moment after their view. Until the next choice, this keeps room for them. */
function holdHeight(pixels) {
  document.body.style.minHeight = pixels ? `${pixels}px` : "";
}

/** The value that the address has for `key` among [value, text] options, or else the first option's. */
function chosen(key, options) {
  return (options.find(([value]) => value === address.get(key)) ?? options[0])[0];
}

/** A select whose value is kept in the address. The values are text, and the first is the default. */
function keptChoice(label, key, options, onChange) {
  return choice(label, options, chosen(key, options), (value) => {
    address.set({ [key]: value === options[0][0] ? null : value });
    onChange();
  });
}

/** A field for text, which is kept in the address. */
function keptSearch(label, key, onChange) {
  const oninput = (event) => {
    address.set({ [key]: event.target.value || null });
    onChange();
  };
  return el("input", { type: "search", "aria-label": label, value: address.get(key), oninput });
}

function isOn(key, byDefault = false) {
  return address.get(key) == null ? byDefault : address.get(key) === "on";
}

/** A checkbox whose state is kept in the address. */
function keptSwitch(label, key, byDefault, onChange) {
  return checkbox(label, isOn(key, byDefault), (on) => {
    address.set({ [key]: on ? "on" : "off" });
    onChange();
  });
}

/** A folded part of the page, which stays open over a reload. */
function keptDetails(summary, key, ...body) {
  const ontoggle = ({ target }) => target.open !== isOn(key) && address.set({ [key]: target.open ? "on" : null });
  return el("details", { open: isOn(key) ? "" : null, ontoggle }, el("summary", null, summary), body);
}

/** Adds items to a list in the address, or takes them out of it. */
function setListed(key, items, listed) {
  const others = d3.difference(address.getAll(key), items);
  address.set({ [key]: listed ? [...others, ...items] : [...others] });
}
