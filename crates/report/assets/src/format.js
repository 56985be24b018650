// Numbers and names as the reader sees them.

const MISSING = "–";

/** Whole from 100 up, and to three significant digits below. */
function formatNumber(value) {
  if (value == null || Number.isNaN(value)) return MISSING;
  if (!Number.isFinite(value)) return value < 0 ? "−∞" : "∞";
  return d3.format(Math.abs(value) >= 100 ? ",.0f" : Math.abs(value) < 1e-4 ? ".2~g" : ".3~r")(value);
}

/** To so many significant digits, but with all before the point. Very large and very small values get an exponent. */
function formatDigits(value, digits) {
  if (value == null) return MISSING;
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-6)) return d3.format(`.${digits - 1}~e`)(value);
  return d3.format(size >= 10 ** digits ? ",.0f" : `,.${digits}~r`)(value);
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

/** From a million up, as in 1.25×10¹². */
function formatLarge(value) {
  if (!(value >= 1e6 && Number.isFinite(value))) return formatNumber(value);
  const [digits, power] = value.toExponential(2).split("e+");
  return `${digits}×10${power.replace(/\d/g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit])}`;
}

function formatTick(value) {
  const size = Math.abs(value);
  return d3.format(size >= 1000 || (size > 0 && size < 0.001) ? "~s" : "~g")(value);
}

/** For an axis whose ticks may differ only in their last digits. */
function formatExactTick(value) {
  return formatDigits(value, 12);
}

function plural(count, noun, nouns = `${noun}s`) {
  return `${formatNumber(count)} ${count === 1 ? noun : nouns}`;
}

function listInWords(items) {
  return new Intl.ListFormat("en-GB").format(items);
}

/** A title as a file's name or a key of the address. */
function slug(title) {
  return title.toLowerCase().match(/[\p{L}\p{N}]+/gu)?.join("-").slice(0, 100) ?? "branchwise";
}

function words(key) {
  return key.replaceAll("_", " ");
}

function sentenceCase(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = '12px "Helvetica Neue", Helvetica, Arial, sans-serif';

/** In pixels, in the font of plots and trees. */
function textWidth(text) {
  return ruler.measureText(text).width;
}

/** One line of at most `width` pixels. `keepEnd` cuts the middle out instead of the end. */
function shorten(text, width, keepEnd = false) {
  const letters = [...text.replace(/\s+/g, " ").trim()];
  const cut = (length) => {
    if (length >= letters.length) return letters.join("");
    const end = keepEnd ? Math.floor(length * 0.6) : 0;
    return `${letters.slice(0, length - end).join("")}…${letters.slice(letters.length - end).join("")}`;
  };
  let length = Math.min(letters.length, Math.ceil(width / 3));
  while (length > 1 && textWidth(cut(length)) > width) length -= 1;
  return cut(length);
}
