// Keeps the reader's place while a view is built anew: the focus, the caret, and whatever was scrolled.

const SCROLLERS = ".scroll, .ticks, .plot, pre";

function allOf(selector) {
  return [...document.querySelectorAll(selector)];
}

/** What an element has in common with the one that replaces it. */
function likenessOf(element) {
  const caption = element.matches("button") ? element : element.labels?.[0];
  const name = element.getAttribute("aria-label") ?? caption?.textContent ?? element.className;
  return `${element.closest("section")?.getAttribute("aria-label")}\n${name}`;
}

/** Gives a function that finds the element, or the one that has replaced it. */
function successorOf(element) {
  const likeness = likenessOf(element);
  const alike = () => allOf(element.localName).filter((other) => likenessOf(other) === likeness);
  const nth = alike().indexOf(element);
  return () => (element.isConnected ? element : alike()[nth]);
}

/** This and the next two note how something is, and give a function that makes it so again. */
function noteFocus() {
  const focused = document.activeElement;
  const find = successorOf(focused);
  const { selectionStart, selectionEnd, selectionDirection } = focused;
  return () => {
    if (focused.isConnected) return;
    const successor = find();
    successor?.focus({ preventScroll: true });
    if (selectionStart != null) successor?.setSelectionRange(selectionStart, selectionEnd, selectionDirection);
  };
}

function noteScroll(scroller) {
  const find = successorOf(scroller);
  const { scrollLeft, scrollTop } = scroller;
  return () => find()?.scrollTo(scrollLeft, scrollTop);
}

/** The first card in the window stays where it is, even if the page above it grows. */
function notePageScroll() {
  const topOf = (element) => element.getBoundingClientRect().top;
  const cards = allOf("section.card[aria-label]");
  const anchor = cards.find((card) => card.getBoundingClientRect().bottom > 0);
  if (scrollY === 0 || !anchor) return () => {};
  const find = successorOf(anchor);
  const top = topOf(anchor);
  return () => {
    const moved = find() ? Math.round(topOf(find()) - top) : 0;
    if (moved !== 0) scrollBy(0, moved);
  };
}

function keepingPlace(rebuild) {
  const scrolled = allOf(SCROLLERS).filter((part) => part.scrollLeft > 0 || part.scrollTop > 0);
  const restorers = [noteFocus(), ...scrolled.map(noteScroll), notePageScroll()];
  holdHeight(document.body.offsetHeight);
  rebuild();
  for (const figure of allOf(".card.figure")) figure.redraw();
  for (const restore of restorers) restore();
  holdHeight(null);
  keepHeadsInSight();
}
