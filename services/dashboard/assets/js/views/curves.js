// Metrics over the steps, by domain or by run, with the parent run beneath.

import { get, getCurves, loader } from "../api.js";
import { changes, empty, failed, fill, h, searchBox, showValue, swatch } from "../dom.js";
import { count, number, plural, seriesColor } from "../format.js";
import { LINES_MAX, card } from "../metric-card.js";
import {
  ACCURACY,
  FEATURED,
  LENGTH,
  OVERALL,
  SCORE,
  STEP_TIME,
  charts,
  family,
  isValidation,
} from "../metrics.js";
import { adjust, whole } from "../route.js";

const MATCHES_MAX = 60;
const RECENT_STEPS_MAX = 20;

// A tag may hold a comma, so lists in the URL are joined by line breaks.
const list = (text) => (text ? text.split("\n") : []);
const toggled = (text, item) => {
  const items = new Set(list(text));
  if (!items.delete(item)) items.add(item);
  return [...items].join("\n");
};

const usualSmoothing = (steps) => (steps > 200 ? 0.85 : steps > 15 ? 0.5 : 0);

/** A run has the same colour on every run's page. Null if there is only one. */
const sideBySide = (runs) =>
  runs.length < 2
    ? null
    : runs.map((run, position) => ({
        ...run,
        position,
        key: `/${position}`,
        color: seriesColor(position),
      }));

function tile(name, { steps, values }) {
  const { title, format = number } = FEATURED.get(name);
  // One step's value is mostly noise.
  const span = isValidation(name) ? 1 : Math.min(RECENT_STEPS_MAX, Math.ceil(values.length / 5));
  const mean = (part) => part.reduce((a, b) => a + b) / part.length;
  const when = span > 1 ? `last ${span} steps` : `step ${count(steps.at(-1))}`;
  return h(
    "div",
    { class: "tile" },
    h("span", {}, title),
    h("b", {}, format(mean(values.slice(-span)))),
    h("small", {}, when, values.length > 1 && ` · from ${format(values[0])}`),
  );
}

export function curves(root) {
  const search = searchBox("Find a metric", (find) => adjust({ find }));
  const smoothing = h("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    oninput: () => adjust({ smooth: smoothing.value }),
  });
  const [tiles, legend, body] = ["tiles", "legend", "charts"].map((name) =>
    h("div", { class: name }),
  );
  const zoomOut = h("button", { hidden: true, onclick: () => adjust({ from: null, to: null }) });
  fill(
    root,
    tiles,
    h(
      "div",
      { class: "toolbar sticky" },
      legend,
      zoomOut,
      h("label", { class: "slider" }, "Smoothing", smoothing),
      search,
    ),
    body,
  );

  const cards = new Map();
  const [layoutChanged, legendChanged] = [changes(), changes()];
  let summary,
    params,
    names,
    parentEnd = 0;

  const loadNames = loader(
    ([all, headline]) => {
      names = all;
      parentEnd = (headline.parent[SCORE]?.steps.at(-1) ?? -1) + 1;
      fill(
        tiles,
        [SCORE, ACCURACY, LENGTH, STEP_TIME]
          .filter((name) => headline.run[name])
          .map((name) => tile(name, headline.run[name])),
      );
      show();
    },
    (error) => names ?? fill(body, failed(error)),
  );

  const version = () => [summary.parent, ...summary.runs].map((run) => run?.curves_version);
  function grid(shown, kind = "") {
    for (const name of shown) if (!cards.has(name)) cards.set(name, card(name));
    return h(
      "div",
      { class: `grid ${kind}` },
      shown.map((name) => cards.get(name).element),
    );
  }

  function layOut(all) {
    if (!names.length) return empty("No curves yet", "They begin when the first step is trained.");
    if (params.find) {
      if (!all.length)
        return empty("No metric matches", `Nothing has “${params.find}” in its name.`);
      const more = all.length - MATCHES_MAX;
      return [
        grid(all.slice(0, MATCHES_MAX)),
        more > 0 && h("p", { class: "muted" }, `${more} more match.`),
      ];
    }
    const featured = [...FEATURED.keys()].filter((name) => all.includes(name));
    const section = ([name, members]) => {
      const open = list(params.open).includes(name);
      const toggle = (event) => {
        event.preventDefault();
        adjust({ open: toggled(params.open, name) });
      };
      return h(
        "details",
        { open },
        h(
          "summary",
          { onclick: toggle, "data-family": name },
          name,
          h("small", {}, plural(members.length, "chart")),
        ),
        open && grid(members),
      );
    };
    const others = all.filter((name) => !FEATURED.has(name)).sort();
    return [
      grid(
        featured.filter((name) => FEATURED.get(name).wide),
        "lead",
      ),
      grid(featured.filter((name) => !FEATURED.get(name).wide)),
      h("h2", {}, "Other metrics"),
      [...Map.groupBy(others, family)].map(section),
    ];
  }

  function showLegend(labels, color, hidden, runs) {
    const chip = (label, text, key) =>
      h(
        "button",
        {
          class: "chip",
          "data-line": label,
          "aria-pressed": String(!hidden.includes(label)),
          onclick: () => adjust({ hide: toggled(params.hide, label) }),
        },
        key,
        text,
      );
    fill(
      legend,
      runs?.map((run) => chip(run.key, run.name, swatch(run.color, run.is_shown ? "main" : ""))) ?? [
        chip("/all", "all", swatch(color(OVERALL), "main")),
        labels.slice(0, LINES_MAX - 1).map((label) => chip(label, label, swatch(color(label)))),
      ],
      summary.parent &&
        chip("/parent", `parent: ${summary.parent.name}`, swatch("var(--muted)", "dashed")),
    );
  }

  function show() {
    if (!names) return;
    const { run } = summary;
    const terms = (params.find ?? "").toLowerCase().split(/\s+/);
    const found = charts(names, run.domains, (text) =>
      terms.every((term) => text.toLowerCase().includes(term)),
    );
    const labels = [
      ...new Set([...charts(names, run.domains).values()].flat().map(([label]) => label)),
    ].filter(Boolean);
    const order = [...new Set([...run.domains, ...labels])];
    const color = (label) =>
      label === OVERALL ? "var(--accent)" : seriesColor(order.indexOf(label));
    const listed = order.slice(run.domains.length === 1 ? 1 : 0);
    const hidden = list(params.hide);
    const parent = !hidden.includes("/parent") && summary.parent?.name;
    const [from, to] = [whole(params.from), whole(params.to)];
    const isZoomed = from < to;
    const allRuns = sideBySide(summary.runs);
    const runs = allRuns?.filter(({ key }) => !hidden.includes(key));
    const ends = [run.standing.step, parent ? parentEnd : 0, ...(runs ?? []).map((it) => it.step)];
    const x = isZoomed ? [from, to] : [0, Math.max(1, ...ends)];
    const usual = usualSmoothing(x[1] - x[0]);
    const options = {
      x,
      marks: run.marks,
      fork: run.fork?.step,
      smoothing: params.smooth >= 0 ? Math.min(0.99, params.smooth) : usual,
    };

    showValue(smoothing, options.smoothing);
    fill(zoomOut, `Steps ${from}–${to} ✕`).hidden = !isZoomed;
    keepingFocus(() => {
      if (legendChanged(listed, hidden, summary.parent?.name))
        showLegend(listed, color, hidden, allRuns);
      if (layoutChanged([...found.keys()], params.find, params.open))
        fill(body, layOut([...found.keys()]));
    });
    for (const [name, lines] of found) {
      const shown = lines.filter(
        ([label]) => lines.length === 1 || !hidden.includes(label || "/all"),
      );
      cards.get(name)?.update({ lines: shown, options, color, parent, runs, version: version() });
    }
  }

  function keepingFocus(rebuild) {
    const { line, family } = document.activeElement.dataset;
    rebuild();
    if (line == null && family == null) return;
    const twin = (element) => element.dataset.line === line && element.dataset.family === family;
    [...root.querySelectorAll(".chip, summary")].find(twin)?.focus({ preventScroll: true });
  }

  return {
    update(...latest) {
      [summary, params] = latest;
      showValue(search, params.find ?? "");
      loadNames(version(), () =>
        Promise.all([get("metrics"), getCurves([SCORE, ACCURACY, LENGTH, STEP_TIME])]),
      );
      show();
    },
  };
}
