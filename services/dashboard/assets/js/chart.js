// Lines over the steps.

import { readoutRow, svg, swatch } from "./dom.js";
import { number } from "./format.js";

/** An exponential average from both sides, so that a bend stays beside its cause. */
function smoothed(values, weight) {
  const running = (list) => {
    let [sum, total] = [0, 0];
    return list.map((value) => {
      sum = sum * weight + value;
      total = total * weight + 1;
      return { sum, total };
    });
  };
  const [before, after] = [running(values), running(values.toReversed()).reverse()];
  return values.map(
    (value, n) => (before[n].sum + after[n].sum - value) / (before[n].total + after[n].total - 1),
  );
}

/** Keeps the lowest and the highest point of each pixel column, so that no spike is lost. */
function path(steps, values, { x, y }) {
  const columns = Map.groupBy(steps.keys(), (n) => Math.round(x(steps[n])));
  const extremes = [...columns.values()].flatMap((members) => {
    const ranked = members.toSorted((a, b) => values[a] - values[b]);
    return members.filter((n) => n === ranked[0] || n === ranked.at(-1));
  });
  return `M${extremes.map((n) => `${x(steps[n]).toFixed(1)} ${y(values[n]).toFixed(1)}`).join("L")}`;
}

/** Up to a fork, a run and its parent are one, so later steps must not pull them apart there. */
function smoothedAround(fork, { steps, values }, weight) {
  const shared = values.filter((_, n) => steps[n] < fork);
  return [...smoothed(shared, weight), ...smoothed(values, weight).slice(shared.length)];
}

function within(line, [first, last], smoothing, fork) {
  const inRange = (_, n) => line.steps[n] >= first && line.steps[n] <= last;
  const drawn = smoothing > 0 ? smoothedAround(fork, line, smoothing) : line.values;
  return {
    ...line,
    steps: line.steps.filter(inRange),
    values: line.values.filter(inRange),
    drawn: drawn.filter(inRange),
  };
}

/**
 * The spec of a plot. A line has a label, color, steps and values, and may be `main` or `dashed`.
 * `bounds` are values that the y axis must reach.
 */
export function lineChart(
  all,
  { x, smoothing = 0, fork = 0, points = false, bounds = [], format = number, ...rest },
) {
  const lines = all
    .map((line) => within(line, x, smoothing, fork))
    .filter((line) => line.steps.length);
  const showsRaw = (line) => smoothing > 0 && !line.dashed && (line.main || lines.length === 1);
  const plotted = [bounds, lines.map((line) => (showsRaw(line) ? line.values : line.drawn))].flat(
    2,
  );
  const at = (step) =>
    lines.map((line) => [line, line.steps.indexOf(step)]).filter(([, n]) => n >= 0);
  const kind = (line) => `${line.main ? "main" : ""} ${line.dashed ? "dashed" : ""}`;
  const draw = (line, frame) =>
    svg(
      "g",
      { class: `line ${kind(line)}`, "--color": line.color },
      showsRaw(line) && svg("path", { class: "raw", d: path(line.steps, line.values, frame) }),
      svg("path", { d: path(line.steps, line.drawn, frame) }),
      (line.steps.length === 1 || (points && line.steps.length * 9 < frame.right - frame.left)) &&
        line.steps.map((step, n) =>
          svg("circle", { cx: frame.x(step), cy: frame.y(line.drawn[n]), r: line.main ? 3 : 2 }),
        ),
    );
  return {
    ...rest,
    x,
    y: plotted.length
      ? [Math.min, Math.max].map((pick) => plotted.reduce((a, b) => pick(a, b)))
      : [0, 1],
    format,
    steps: [...new Set(lines.flatMap((line) => line.steps))].sort((a, b) => a - b),
    paint: (frame) => lines.toReversed().map((line) => draw(line, frame)),
    dots: (step) => at(step).map(([line, n]) => [line.drawn[n], line.color]),
    readout: (step) =>
      at(step).map(([line, n]) =>
        readoutRow(line.label, format(line.values[n], 4), swatch(line.color, kind(line))),
      ),
  };
}
