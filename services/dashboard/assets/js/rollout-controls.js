// The toolbar above the rollouts.

import { fill, h, searchBox, showValue } from "./dom.js";
import { words } from "./format.js";
import { adjust, whole } from "./route.js";

const VERDICTS = ["correct", "wrong", "no_answer", "over_budget", "grader_error"];
const OUTCOMES = { mixed: "Mixed", all_correct: "All correct", none_correct: "None correct" };

export function controls({ move, showLatest }) {
  const refilter = (changed) => adjust({ ...changed, group: null });
  const choice = (name, label) =>
    h("select", {
      "aria-label": label,
      onchange: (event) => refilter({ [name]: event.target.value }),
    });
  const segment = (text, onclick) => h("button", { onclick }, text);
  const step = h("input", {
    type: "number",
    min: 0,
    "aria-label": "Step",
    onchange: () => refilter({ step: whole(step.value) }),
  });
  const it = {
    step,
    train: segment("Training", () => refilter({ split: null, step: null })),
    validation: segment("Validation", () => refilter({ split: "validation", step: null })),
    one: segment("One step", () => adjust({ all: null })),
    all: segment("All steps", () => refilter({ all: 1 })),
    previous: h("button", { "aria-label": "Previous step", onclick: () => move(-1) }, "‹"),
    next: h("button", { "aria-label": "Next step", onclick: () => move(1) }, "›"),
    latest: h("button", { onclick: showLatest }, "Latest"),
    following: h("div", { class: "following" }),
    domain: choice("domain", "Domain"),
    verdict: choice("verdict", "Verdict"),
    outcome: choice("outcome", "Outcome"),
    search: searchBox("Search prompts and responses", (text) => refilter({ text })),
  };
  it.splits = h("div", { class: "segments" }, it.train, it.validation);
  it.scopes = h("div", { class: "segments" }, it.one, it.all);
  it.stepper = h("div", { class: "stepper" }, it.previous, step, it.next);
  it.bar = h(
    "div",
    { class: "toolbar" },
    it.following,
    it.splits,
    it.scopes,
    it.stepper,
    it.latest,
    h("span", { class: "gap" }),
    it.domain,
    it.verdict,
    it.outcome,
    it.search,
  );
  return it;
}

function offer(select, any, options, value = "") {
  if (select.options.length !== options.length + 1) {
    fill(
      select,
      [["", any], ...options].map(([value, text]) => h("option", { value }, text)),
    );
  }
  select.value = value;
  select.classList.toggle("active", value !== "");
}

export function showFilters(bar, domains, params) {
  showValue(bar.search, params.text ?? "");
  offer(
    bar.domain,
    "Any domain",
    domains.map((domain) => [domain, domain]),
    params.domain,
  );
  offer(
    bar.verdict,
    "Any verdict",
    VERDICTS.map((verdict) => [verdict, `Has ${words(verdict)}`]),
    params.verdict,
  );
  offer(bar.outcome, "Any outcome", Object.entries(OUTCOMES), params.outcome);
}
