// One metric's chart, which loads its curves only while it is on screen.

import { getCurves, loader } from "./api.js";
import { lineChart } from "./chart.js";
import { changes, fill, h } from "./dom.js";
import { FEATURED, OVERALL, isValidation } from "./metrics.js";
import { plot } from "./plot.js";
import { adjust, go } from "./route.js";

export const LINES_MAX = 13;

export function card(name) {
  const { title = name, wide, exact, format } = FEATURED.get(name) ?? {};
  const chart = plot(title);
  const caption = h("small", { title: name }, title !== name && name);
  const element = h(
    "section",
    { class: `card chart ${wide ? "wide" : ""}`, "data-metric": name },
    h("header", {}, h("h3", { title }, title), caption),
    chart.element,
  );
  const hasChanged = changes();
  let wanted, answer, isVisible;

  const load = loader(
    (curves) => {
      answer = curves;
      draw();
    },
    (error) => fill(caption, error.message),
  );

  function draw() {
    if (!answer) return;
    const { lines, options, color, parent, runs } = wanted;
    const from = (curves, suffix) =>
      lines
        .filter(([, metric]) => Object.hasOwn(curves, metric))
        .slice(0, LINES_MAX)
        .map(([label, metric]) => ({
          ...curves[metric],
          label: (label || "all") + suffix,
          color: color(label),
          main: label === OVERALL,
          dashed: suffix !== "",
        }));
    // Side by side, each run has one line: the chart's first, which covers all domains if any does.
    const ofRun = ({ position, name, is_shown: isShown, color }) =>
      from(isShown ? answer.run : answer.others[position], "")
        .slice(0, 1)
        .map((line) => ({ ...line, label: name, color, main: isShown }));
    const own = runs ? runs.flatMap(ofRun) : from(answer.run, "");
    const split = isValidation(name) ? "validation" : null;
    fill(
      caption,
      lines.length > LINES_MAX
        ? `${LINES_MAX} of ${lines.length} lines; search for others`
        : title !== name && name,
    );
    chart.show(
      lineChart([...own, ...(parent ? from(answer.parent, ` · ${parent}`) : [])], {
        ...options,
        format,
        smoothing: split || exact ? 0 : options.smoothing,
        points: split != null,
        bounds: exact ? [0] : [],
        pick: (step) => go("rollouts", { split, step }),
        zoom: (from, to) => adjust({ from, to }),
      }),
    );
  }

  function refresh() {
    if (!isVisible || !hasChanged(wanted)) return;
    const names = wanted.lines.slice(0, LINES_MAX).map(([, metric]) => metric);
    load([names, wanted.version], () => getCurves(names));
    draw();
  }

  new IntersectionObserver((entries) => {
    isVisible = entries.at(-1).isIntersecting;
    refresh();
  }).observe(element);

  return {
    element,
    update(next) {
      wanted = next;
      refresh();
    },
  };
}
