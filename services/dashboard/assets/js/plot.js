// What all charts share: axes over the steps, marks, hovering, picking and zooming.
//
// The page is part of the binary and fetches nothing. This file and chart.js are 12 kB. Chart.js 3.9
// is 200 kB minified, and would need two plug-ins more for the zoom and the marks.

import { fill, h, hideTooltip, showTooltip, svg } from "./dom.js";
import { count, number, setting, ticks } from "./format.js";

const MARGIN = { top: 20, right: 12, bottom: 22 };
const CHARACTER_PX = 6.3;
const DRAG_PX_MIN = 6;
// On smaller charts the marks' labels would only repeat those of the large ones.
const LABELLED_PX_MIN = 420;
const CHANGES_SHOWN_MAX = 6;

const nearest = (steps, wanted) =>
  steps.reduce((best, step) => (Math.abs(step - wanted) < Math.abs(best - wanted) ? step : best));

export const describeChange = (change) =>
  h(
    "div",
    { class: "change" },
    h("code", {}, change.key),
    " ",
    h("span", {}, h("del", {}, setting(change.old)), " → ", h("ins", {}, setting(change.new))),
  );

const describeMark = (mark) =>
  h(
    "div",
    { class: "mark-note" },
    mark.text,
    mark.changes.slice(0, CHANGES_SHOWN_MAX).map(describeChange),
  );

function drawMarks(marks, { x, left, right, bottom }) {
  let freeFrom = left;
  return [...Map.groupBy(marks, (mark) => mark.step)]
    .sort(([a], [b]) => a - b)
    .map(([step, notes]) => {
      const label = [...new Set(notes.map((note) => note.kind))].sort().join(" + ");
      const [at, half] = [x(step), (label.length * CHARACTER_PX) / 2];
      const middle = Math.max(left + half, Math.min(at, right + MARGIN.right - half));
      const fits = right > LABELLED_PX_MIN && middle - half >= freeFrom;
      if (fits) freeFrom = middle + half + 4;
      return svg(
        "g",
        { class: "mark" },
        svg("line", { x1: at, x2: at, y1: MARGIN.top - 5, y2: bottom }),
        fits && svg("text", { x: middle, y: MARGIN.top - 9 }, label),
      );
    });
}

/**
 * Returns the element, and `show(spec)`. The spec has:
 * - x, y: the ranges; steps: those that can be pointed at, in order; marks; selected: a step
 * - paint(frame): the data's nodes; readout(step): the tooltip's; dots(step): [value, colour] pairs
 * - format(value, digits): a label of the y axis; unit: what its round values are multiples of
 * - pick(step), zoom(from, to): optional
 */
export function plot(label) {
  const canvas = svg("svg", { "aria-hidden": "true" });
  const cursor = svg("g", { class: "cursor" });
  const element = h(
    "div",
    { class: "plot", tabindex: 0, role: "img", "aria-label": label },
    canvas,
  );
  let spec, frame, pointed, dragFrom;

  function draw() {
    const { clientWidth: width, clientHeight: height } = element;
    if (!spec || !width) return;
    const { format = number, unit = 1 } = spec;
    let [low, high] = spec.y.map((value) => value / unit);
    if (high - low <= Math.abs(high) * 1e-6) {
      const room = Math.abs(high) / 2 || 1;
      [low, high] = [low === 0 ? 0 : low - room, high + room];
    }
    const levels = ticks(low, high, Math.max(1, Math.round(height / 48))).map(
      (level) => level * unit,
    );
    const digits = [3, 4, 5, 6].find(
      (n) => new Set(levels.map((level) => format(level, n))).size === levels.length,
    );
    const labels = levels.map((level) => format(level, digits));
    const left = Math.max(4, ...labels.map((text) => text.length)) * CHARACTER_PX + 10;
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const [first, last] = spec.x[0] < spec.x[1] ? spec.x : [spec.x[0] - 1, spec.x[0] + 1];
    const isShown = (step) => step >= first && step <= last;
    const x = (step) => left + ((step - first) / (last - first)) * (right - left);
    const y = (value) =>
      bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (bottom - MARGIN.top);
    const marks = (spec.marks ?? []).filter((mark) => isShown(mark.step));
    const stepAt = (px) => first + ((px - left) / (right - left)) * (last - first);
    frame = { x, y, stepAt, marks, left, right, top: MARGIN.top, bottom };
    fill(
      canvas,
      levels.map((level, n) =>
        svg(
          "g",
          { class: "level" },
          svg("line", { x1: left, x2: right, y1: y(level), y2: y(level) }),
          svg("text", { x: left - 8, y: y(level) }, labels[n]),
        ),
      ),
      ticks(first, last, Math.max(2, width / 80), 1)
        .filter((step) => step >= 0 && isShown(step))
        .map((step) => svg("text", { class: "step", x: x(step), y: height - 5 }, count(step))),
      drawMarks(marks, frame),
      isShown(spec.selected) &&
        svg("path", {
          class: "selected",
          d: `M${x(spec.selected)} ${MARGIN.top - 2}V${bottom + 1}l4 5h-8l4-5`,
        }),
      spec.paint(frame),
      cursor,
    );
    drawCursor(pointed);
  }

  function drawCursor(step) {
    if (step == null || !frame) return fill(cursor);
    const at = frame.x(step);
    fill(
      cursor,
      at >= frame.left &&
        at <= frame.right &&
        svg("line", { x1: at, x2: at, y1: frame.top, y2: frame.bottom }),
      spec
        .dots?.(step)
        .map(([value, color]) =>
          svg("circle", { cx: at, cy: frame.y(value), r: 3.5, "--color": color }),
        ),
    );
  }

  function point(step, clientY) {
    pointed = step;
    for (const other of document.querySelectorAll(".plot")) {
      other.dispatchEvent(new CustomEvent("point", { detail: step }));
    }
    if (step == null) return hideTooltip();
    const box = element.getBoundingClientRect();
    showTooltip(
      box.left + frame.x(step),
      clientY ?? box.top,
      h("strong", {}, `Step ${count(step)}`),
      spec.readout(step),
      frame.marks
        .filter((mark) => mark.step === step)
        .slice(0, CHANGES_SHOWN_MAX)
        .map(describeMark),
    );
  }

  const offset = (event) =>
    Math.max(
      frame.left,
      Math.min(frame.right, event.clientX - element.getBoundingClientRect().left),
    );
  const isDrag = (event) =>
    spec.zoom && dragFrom != null && Math.abs(offset(event) - dragFrom) >= DRAG_PX_MIN;
  // In a long run a step is narrower than a pixel, so a mark draws the pointer to it.
  const stepUnder = (event) =>
    frame.marks.find((mark) => Math.abs(frame.x(mark.step) - offset(event)) <= 3)?.step ??
    nearest(spec.steps, frame.stepAt(offset(event)));
  const on = (type, handle) =>
    element.addEventListener(type, (event) => frame && spec.steps.length && handle(event));

  on("point", (event) => drawCursor(event.detail));
  on("pointerdown", (event) => {
    if (event.button !== 0) return;
    dragFrom = offset(event);
    element.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event) => {
    point(stepUnder(event), event.clientY);
    if (!isDrag(event)) return;
    const [x, width] = [Math.min(dragFrom, offset(event)), Math.abs(offset(event) - dragFrom)];
    cursor.append(svg("rect", { x, width, y: frame.top, height: frame.bottom - frame.top }));
  });
  on("pointerup", (event) => {
    if (isDrag(event)) {
      const [from, to] = [dragFrom, offset(event)].map(frame.stepAt).sort((a, b) => a - b);
      spec.zoom(Math.max(0, Math.floor(from)), Math.ceil(to));
    } else if (dragFrom != null) spec.pick?.(stepUnder(event));
    dragFrom = null;
    point(null);
    element.blur();
  });
  for (const type of ["pointerleave", "pointercancel", "blur"]) on(type, () => point(null));
  on("pointercancel", () => (dragFrom = null));
  on("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const position = spec.steps.indexOf(pointed ?? spec.selected);
    if (move)
      point(
        position < 0 ? spec.steps.at(-1) : (spec.steps[position + move] ?? spec.steps[position]),
      );
    else if (event.key === "Enter" && pointed != null) spec.pick?.(pointed);
    else return;
    event.preventDefault();
  });
  new ResizeObserver(draw).observe(element);

  return {
    element,
    show(next) {
      spec = next;
      draw();
    },
  };
}
