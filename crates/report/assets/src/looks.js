// The colours and symbols of arms and of curves. An arm has one colour in all figures and tables.

const COLOURS = 10;

function seriesColour(index) {
  return `var(--series-${index % COLOURS})`;
}

/** A regular polygon as a symbol. Its first corner is `turns` of a circle from the top. */
function polygonSymbol(corners, turns) {
  const draw = (context, area) => {
    const radius = Math.sqrt((2 * area) / (corners * Math.sin((2 * Math.PI) / corners)));
    for (let corner = 0; corner < corners; corner++) {
      const [x, y] = d3.pointRadial(2 * Math.PI * (turns + corner / corners), radius);
      if (corner === 0) context.moveTo(x, y);
      else context.lineTo(x, y);
    }
    context.closePath();
  };
  return { draw };
}

const SYMBOLS = [
  d3.symbolCircle, d3.symbolSquare, d3.symbolTriangle, d3.symbolDiamond, d3.symbolCross, d3.symbolStar, d3.symbolWye,
  polygonSymbol(3, 0.5), polygonSymbol(3, 0.25), polygonSymbol(3, 0.75), polygonSymbol(5, 0), polygonSymbol(4, 0),
];

/** An upright stroke, for an interval in a key. */
const BAR_SYMBOL = { draw: (context) => context.rect(0, -6, 0.1, 12) };

/**
 * Sets each arm's `colour` and `symbol`. Arms that a curve joins share a colour, and arms of one colour differ in their
 * symbols. `setting` is the swept setting that the curves are drawn over, if any.
 */
function setArmLooks(arms, setting) {
  const mainSettings = d3.rollup(arms, mainSetting, (arm) => arm.method);
  const sweepOf = (arm) => labelWithout(arm, arm.swept.has(setting) ? setting : mainSettings.get(arm.method));
  d3.groups(arms, sweepOf).forEach(([, joined], index) => {
    for (const arm of joined) arm.colour = seriesColour(index);
  });
  for (const alike of d3.group(arms, (arm) => arm.colour).values()) {
    alike.forEach((arm, index) => (arm.symbol = SYMBOLS[index % SYMBOLS.length]));
  }
}

/**
 * Lines in their arms' colour. The only line of an arm has its symbol too. Any other gets a symbol that no line has,
 * which tells it apart in print, or failing that one which no line of its colour has.
 */
function withLooks(lines) {
  const looks = lines.map((line) => {
    const [arm] = line.arms;
    return { ...line, colour: arm.colour, symbol: line.arms.length === 1 && !line.isVote ? arm.symbol : null };
  });
  const freeAmong = (some) => SYMBOLS.find((symbol) => some.every((line) => line.symbol !== symbol));
  for (const line of looks) {
    line.symbol ??= freeAmong(looks) ?? freeAmong(looks.filter((other) => other.colour === line.colour)) ?? SYMBOLS[0];
  }
  return looks;
}
