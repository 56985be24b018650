// Numbers and names as the reader sees them.

const MISSING = "–";

/** Whole from 100 up, and to three significant digits below. */
function formatNumber(value) {
  if (value == null || Number.isNaN(value)) return MISSING;
  if (!Number.isFinite(value)) return value < 0 ? "−∞" : "∞";
  return d3.format(Math.abs(value) >= 100 ? ",.0f" : Math.abs(value) < 1e-4 ? ".2~g" : ".3~r")(value);
}

/** JSON has no minus infinity, so a score that is null stands for it. */
function formatScore(value) {
  return formatNumber(value === null ? -Infinity : value);
}

function formatShare(value) {
  return value == null ? MISSING : d3.format(".1%")(value);
}

function formatPoints(value) {
  return d3.format("+.1f")(100 * value);
}

function formatBytes(value) {
  return value == null ? MISSING : `${formatNumber(value / 2 ** 30)} GiB`;
}

function formatTick(value) {
  return d3.format(Math.abs(value) >= 1000 ? "~s" : "~g")(value);
}

function plural(count, noun, nouns = `${noun}s`) {
  return `${formatNumber(count)} ${count === 1 ? noun : nouns}`;
}

function words(key) {
  return key.replaceAll("_", " ");
}

function sentenceCase(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

const ruler = document.createElement("canvas").getContext("2d");

/** In pixels, in the font of plots and trees. */
function textWidth(text) {
  ruler.font = '12px "Helvetica Neue", Helvetica, Arial, sans-serif';
  return ruler.measureText(text).width;
}

/** One line of at most `width` pixels. Swept arms differ at their ends, so `keepEnd` cuts the middle out instead. */
function shorten(text, width, keepEnd = false) {
  const letters = [...text.replace(/\s+/g, " ").trim()];
  const cut = (length) => {
    if (length >= letters.length) return letters.join("");
    const end = keepEnd ? Math.floor(length * 0.6) : 0;
    return `${letters.slice(0, length - end).join("")}…${letters.slice(letters.length - end).join("")}`;
  };
  let length = Math.min(letters.length, Math.ceil(width / 4));
  while (length > 1 && textWidth(cut(length)) > width) length -= 1;
  return cut(length);
}
