// What the model wrote: the groups of one step, of all steps, or of one prompt across the steps.

import { get, getCurves, loader } from "../api.js";
import { lineChart } from "../chart.js";
import { changes, empty, failed, fill, h, hideTooltip, showValue } from "../dom.js";
import { percent, plural, seriesColor } from "../format.js";
import { groupList } from "../group-list.js";
import { showGroup } from "../group.js";
import { ACCURACY, SCORE } from "../metrics.js";
import { plot } from "../plot.js";
import { controls, showFilters } from "../rollout-controls.js";
import { adjust, current, link, whole } from "../route.js";

/** `step` and `group` name the open group. `all` or `row` widen the list beyond its step. */
function read(params) {
  const split = params.split === "validation" ? "validation" : "train";
  const [step, index] = [whole(params.step), whole(params.group)];
  const scope = params.row != null ? "row" : params.all ? "all" : "step";
  const { row, domain, verdict, outcome, text } = params;
  const filter = {
    split,
    step: scope === "step" ? step : undefined,
    row,
    domain,
    verdict,
    outcome,
    text,
  };
  return { split, step, index, scope, filter };
}

export function rollouts(root) {
  let summary, params, place, draws, listedStep;
  const bar = controls({ move, showLatest });
  const strip = plot("Score by step");
  const stripTitle = h("h3");
  const detail = h("div", { class: "card detail", tabindex: 0 });
  const list = groupList({
    href: (group) => link("rollouts", { ...params, step: group.step, group: group.index }),
    loaded: () => isCurrent() && showDetail(),
  });
  const parts = [
    bar.bar,
    h("section", { class: "card strip" }, stripTitle, strip.element),
    h("div", { class: "panes" }, list.element, detail),
  ];
  const [detailChanged, isOtherGroup, followingChanged] = [changes(), changes(), changes()];

  const color = (domain) =>
    summary.run.domains.length > 1
      ? seriesColor(summary.run.domains.indexOf(domain))
      : "var(--accent)";
  const lastStep = () =>
    place.split === "train" ? summary.run.latest_step : summary.run.validation_steps.at(-1);
  // A step's groups, verdicts and advantages change until it is trained.
  const versionOf = (step) => (step >= summary.run.standing.step ? summary.run.events : null);
  // The URL changes a moment before this view hears of it.
  const isCurrent = () =>
    root.isConnected &&
    current().view === "rollouts" &&
    link("", current().params) === link("", params);
  const leavePrompt = () =>
    link("rollouts", { split: params.split, step: place.step, group: place.index });

  function stepBeside(by) {
    const steps =
      place.scope === "row"
        ? draws?.map((draw) => draw.step)
        : place.split === "validation" && summary.run.validation_steps;
    if (steps)
      return by > 0
        ? steps.find((step) => step > place.step)
        : steps.findLast((step) => step < place.step);
    return place.step + by >= 0 && place.step + by <= lastStep() ? place.step + by : undefined;
  }

  function openStep(step) {
    if (step == null) return;
    if (place.scope === "row")
      return adjust({ step, group: draws.find((draw) => draw.step === step)?.index });
    // Every validation asks the same questions, so the open one stays open.
    adjust({ step, all: null, group: place.split === "validation" ? place.index : null });
  }

  function move(by) {
    openStep(stepBeside(by));
  }

  function showLatest() {
    listedStep = lastStep();
    adjust({ step: listedStep, group: null });
    update(summary, params);
  }

  function showControls() {
    const { scope, split, step } = place;
    const pressed = {
      train: split === "train",
      validation: split === "validation",
      one: scope === "step",
      all: scope === "all",
    };
    for (const [name, is] of Object.entries(pressed)) bar[name].ariaPressed = String(is);
    bar.splits.hidden =
      scope === "row" || (!summary.run.validation_steps.length && split === "train");
    bar.scopes.hidden = bar.domain.hidden = scope === "row";
    bar.domain.hidden ||= summary.run.domains.length < 2 && !params.domain;
    bar.stepper.hidden = scope !== "step";
    bar.latest.hidden = scope === "row" || (scope === "all" ? listedStep : step) === lastStep();
    [bar.previous.disabled, bar.next.disabled] = [-1, 1].map((by) => stepBeside(by) == null);
    showValue(bar.step, step ?? "");
    showFilters(bar, summary.run.domains, params);
    bar.following.hidden = scope !== "row";
    if (followingChanged(params.row, leavePrompt())) {
      fill(
        bar.following,
        h("a", { class: "button", href: leavePrompt() }, "‹ Back to the step"),
        h("span", {}, "Following ", h("code", {}, params.row)),
      );
    }
  }

  let stripContent;
  const loadStrip = loader(
    (content) => {
      stripContent = content;
      draws = content.draws;
      showStrip();
      showControls();
    },
    (error) => fill(stripTitle, error.message),
  );

  async function getStrip({ split, scope }, row) {
    if (scope !== "row") {
      const name = split === "train" ? SCORE : ACCURACY;
      const title = split === "train" ? "Score" : "Accuracy";
      return { title, line: (await getCurves([name])).run[name], points: split !== "train" };
    }
    const indexed = summary.run.prompts_indexed;
    const { draws, unreadable_blobs: unreadable } = await get("prompt", { split, row });
    const line = { steps: draws.map((draw) => draw.step), values: draws.map((draw) => draw.score) };
    const caveat =
      indexed < 1
        ? `${percent(indexed, 2)} of the run read`
        : unreadable > 0 && `${plural(unreadable, "blob")} unreadable`;
    return {
      title: [
        "Mean score",
        h("small", {}, plural(draws.length, "draw")),
        caveat && h("small", {}, caveat),
      ],
      line,
      draws,
      points: true,
    };
  }

  function showStrip() {
    if (!stripContent) return;
    const { title, line, points } = stripContent;
    fill(stripTitle, title);
    strip.show(
      lineChart(line ? [{ ...line, label: "mean", color: "var(--accent)", main: true }] : [], {
        x: [0, Math.max(1, lastStep())],
        bounds: [0, 1],
        points,
        marks: summary.run.marks,
        selected: openGroup()?.step ?? place.step,
        pick: openStep,
      }),
    );
  }

  const openGroup = () =>
    place.index != null && place.step != null
      ? { step: place.step, index: place.index }
      : list.first();
  const isOpen = ({ split, step, index }) =>
    split === place.split && step === openGroup()?.step && index === openGroup()?.index;

  const loadDetail = loader(
    ({ group, at, filter }) => {
      if (!isOpen(at) || !detailChanged(group, at, filter)) return;
      const follow =
        filter.row == null &&
        link("rollouts", { split: params.split, row: group.row, step: at.step, group: at.index });
      hideTooltip();
      fill(
        detail,
        showGroup(group, {
          ...at,
          filter,
          color,
          follow,
          isPromptOpen: detail.querySelector("details")?.open,
        }),
      );
      if (!isOtherGroup(at, filter.text)) return;
      detail.scrollTop = 0;
      // In a narrow window the whole page would scroll, away from the search box.
      if (detail.scrollHeight > detail.clientHeight)
        detail
          .querySelector(".question mark, .found, .response mark")
          ?.scrollIntoView({ block: "nearest" });
    },
    (error) => detailChanged(error.message) && fill(detail, failed(error)),
  );

  function showDetail() {
    const open = openGroup();
    const { split, filter } = place;
    list.select(open);
    showStrip();
    if (open) {
      const at = { split, step: open.step, index: open.index };
      // Once it is in the URL, the open group stays open whatever the run adds before it.
      if (place.index == null && isCurrent()) adjust({ step: at.step, group: at.index });
      loadDetail([at, filter, versionOf(at.step)], async () => ({
        group: await get("group", at),
        at,
        filter,
      }));
    } else if (detailChanged(list.isComplete())) {
      loadDetail.forget();
      fill(detail, list.isComplete() && empty("No group is open"));
    }
  }

  function update(...latest) {
    [summary, params] = latest;
    const { run } = summary;
    const before = place;
    place = read(params);
    if (run.latest_step == null && !run.validation_steps.length) {
      return fill(
        root,
        empty("No rollouts yet", "They appear as soon as the first are generated."),
      );
    }
    if (!detail.isConnected) fill(root, parts);
    if (place.scope === "step" && place.step == null) {
      if (lastStep() == null)
        return adjust({ split: place.split === "train" ? "validation" : null });
      return adjust({
        step: place.split === "train" ? Math.max(0, run.standing.step - 1) : lastStep(),
      });
    }
    if (before?.scope !== place.scope || before.split !== place.split) listedStep = lastStep();
    const versions = {
      step: versionOf(place.step),
      all: listedStep,
      row: [run.prompts_indexed, run.curves_version],
    };
    showControls();
    list.update(place.filter, versions[place.scope], color);
    loadStrip(
      [place.split, params.row, run.curves_version, params.row != null && run.prompts_indexed],
      () => getStrip(place, params.row),
    );
    showDetail();
  }

  const select = (by) => () => {
    const group = list.neighbour(by);
    if (group) adjust({ step: group.step, group: group.index });
  };
  const toggleFollow = () =>
    (place.scope === "row" ? bar.following : detail).querySelector("a.button")?.click();
  return {
    update,
    keys: {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      j: select(1),
      k: select(-1),
      p: toggleFollow,
    },
  };
}
