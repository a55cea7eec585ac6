// Where each step's time went, and who worked when within one step.

import { get, loader } from "../api.js";
import { changes, empty, failed, fill, h, readoutRow, svg, swatch } from "../dom.js";
import { count, duration, percent, plural, ticks } from "../format.js";
import { plot } from "../plot.js";
import { adjust, link, whole } from "../route.js";

// In the order in which a step passes through them.
const PHASES = new Map(
  Object.entries({
    sample: "Sampling",
    generate: "Generating",
    score: "Scoring",
    forward: "Reference, critic",
    advantages: "Advantages",
    train: "Training",
    validate: "Validating",
    checkpoint: "Checkpoint",
    waiting: "Waiting",
  }),
);
const BAR_PX_MIN = 3;

const color = (phase) => `var(--${phase})`;
const time = (ms) => duration(ms / 1000);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const total = (spent) => sum(Object.values(spent));
const merged = (steps) =>
  Object.fromEntries(
    [...PHASES.keys()].map((phase) => [phase, sum(steps.map((spent) => spent[phase] ?? 0))]),
  );
const present = (spent) => [...PHASES].filter(([phase]) => spent[phase] > 0);
const unitFor = (ms) => (ms > 7.2e6 ? 3.6e6 : ms > 1.2e5 ? 6e4 : 1);

function shares(spent) {
  return [
    h(
      "div",
      { class: "shares" },
      present(spent).map(([phase]) =>
        h("i", { "--color": color(phase), "--share": spent[phase] / total(spent) }),
      ),
    ),
    h(
      "div",
      { class: "phases" },
      present(spent).map(([phase, name]) =>
        h(
          "div",
          {},
          h("span", {}, swatch(color(phase), "block"), name),
          h(
            "b",
            {},
            spent[phase] < total(spent) / 1000 ? "<0.1%" : percent(spent[phase] / total(spent), 2),
          ),
          h("small", {}, time(spent[phase])),
        ),
      ),
    ),
  ];
}

function stackedBars(steps, [first, last], rest) {
  const shown = steps.slice(first, last + 1);
  // A night's pause would flatten every other bar, so bars far above the usual are cut.
  const totals = shown.map(total).sort((a, b) => a - b);
  const top = Math.min(totals.at(-1), 5 * totals[Math.floor(totals.length * 0.75)]) || 1;
  function paint({ x, y, top: ceiling }) {
    const size = Math.ceil(BAR_PX_MIN / (x(1) - x(0)));
    const bars = [];
    for (let start = 0; start < shown.length; start += size) {
      const members = shown.slice(start, start + size);
      const [spent, room] = [merged(members), x(members.length) - x(0)];
      const width = Math.min(44, room > 6 ? room * 0.78 : room);
      let below = 0;
      for (const [phase] of present(spent)) {
        const above = below + spent[phase] / members.length;
        const [from, to] = [below, above].map((ms) => Math.max(ceiling, y(ms)));
        below = above;
        bars.push(
          svg("rect", {
            class: "bar",
            x: x(first + start - 0.5) + (room - width) / 2,
            width,
            y: to,
            height: from - to,
            "--color": color(phase),
          }),
        );
      }
    }
    return bars;
  }
  const readout = (step) =>
    steps[step] && [
      present(steps[step])
        .reverse()
        .map(([phase, name]) =>
          readoutRow(name, time(steps[step][phase]), swatch(color(phase), "block")),
        ),
      readoutRow("In all", time(total(steps[step])), swatch("transparent", "block")),
    ];
  return {
    ...rest,
    x: [first - 0.5, last + 0.5],
    y: [0, top],
    unit: unitFor(top),
    format: time,
    steps: shown.map((_, n) => first + n),
    paint,
    readout,
  };
}

function gantt({ ms, lanes }) {
  const place = (at) => at / Math.max(1, ms);
  const unit = unitFor(ms);
  const marks = ticks(0, Math.max(1, ms) / unit, 6)
    .map((at) => at * unit)
    .filter((at) => at <= ms);
  const lane = ({ phase, worker, tasks, busy_ms: busy, bars_ms: bars }) =>
    h(
      "div",
      { class: "lane" },
      h("div", {}, PHASES.get(phase), h("small", { title: worker }, worker)),
      h(
        "div",
        { class: "track" },
        bars.map(([start, end]) =>
          h("i", {
            title: `${time(start)} to ${time(end)}`,
            "--color": color(phase),
            "--start": place(start),
            "--share": place(end - start),
          }),
        ),
      ),
      h("div", {}, time(busy), h("small", {}, plural(tasks, "task"))),
    );
  return [
    lanes.toSorted((a, b) => a.bars_ms[0][0] - b.bars_ms[0][0]).map(lane),
    h(
      "div",
      { class: "lane ruler" },
      h("div"),
      h(
        "div",
        { class: "track" },
        marks.map((at) => h("span", { "--start": place(at) }, time(at))),
      ),
      h("div"),
    ),
  ];
}

export function timeView(root) {
  const chart = plot("Time of each step, by phase");
  const [overall, heading, lanes] = [
    h("section", { class: "card" }),
    h("header"),
    h("div", { class: "lanes" }),
  ];
  const zoomOut = h("button", { hidden: true, onclick: () => adjust({ from: null, to: null }) });
  const cards = [
    overall,
    h(
      "section",
      { class: "card chart tall" },
      h(
        "header",
        {},
        h("h3", {}, "Each step"),
        zoomOut,
        h("small", {}, "Click a step, or drag to zoom"),
      ),
      chart.element,
    ),
    h("section", { class: "card" }, heading, lanes),
  ];
  const hasChanged = changes();
  let summary, params, steps, selected;

  const loadSteps = loader(
    (answer) => {
      steps = answer;
      show();
    },
    (error) => steps ?? fill(root, failed(error)),
  );
  const loadLanes = loader(
    (answer) => fill(lanes, gantt(answer)),
    (error) => fill(lanes, failed(error)),
  );

  function show() {
    if (!steps) return;
    const { standing, marks } = summary.run;
    if (!hasChanged(steps, params, marks)) return;
    if (!steps.length) return fill(root, empty("No task has ended yet"));
    if (!overall.isConnected) fill(root, cards);
    const last = steps.length - 1;
    selected = Math.min(last, whole(params.step) ?? Math.max(0, standing.step - 1));
    const isZoomed = whole(params.from) < Math.min(last, whole(params.to));
    const range = isZoomed ? [whole(params.from), Math.min(last, whole(params.to))] : [0, last];
    const spent = merged(steps.slice(range[0], range[1] + 1));
    const scope = isZoomed ? `Steps ${range.join("–")}` : "The whole run";
    fill(
      overall,
      h("header", {}, h("h3", {}, scope), h("small", {}, `${time(total(spent))} on the clock`)),
      shares(spent),
    );
    fill(zoomOut, `${scope} ✕`).hidden = !isZoomed;
    chart.show(
      stackedBars(steps, range, {
        marks,
        selected,
        pick: (step) => adjust({ step }),
        zoom: (from, to) => adjust({ from, to }),
      }),
    );

    const isOver = selected === standing.step && (standing.finished || standing.stopped);
    fill(
      heading,
      h(
        "h3",
        {},
        isOver ? "After the last step" : `Step ${count(selected)}`,
        h(
          "span",
          { class: "muted" },
          ` · ${time(total(steps[selected]))}`,
          !isOver && selected === standing.step && " so far",
        ),
      ),
      !isOver && h("a", { href: link("rollouts", { step: selected }) }, "Its rollouts"),
    );
    loadLanes([selected, steps[selected]], () => get("lanes", { step: selected }));
  }

  const move = (by) => () => steps?.[selected + by] && adjust({ step: selected + by });
  return {
    keys: { ArrowLeft: move(-1), ArrowRight: move(1) },
    update(...latest) {
      [summary, params] = latest;
      loadSteps(summary.run.events, () => get("time"));
      show();
    },
  };
}
