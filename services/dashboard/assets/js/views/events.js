// What happened to the run, and the settings that it has now.

import { get, loader } from "../api.js";
import { changes, empty, failed, fill, h, searchBox, showValue } from "../dom.js";
import { count, moment, setting } from "../format.js";
import { describeChange } from "../plot.js";
import { adjust, link } from "../route.js";

function leaves(value, key) {
  const isMap =
    value && typeof value === "object" && !Array.isArray(value) && Object.keys(value).length;
  return isMap
    ? Object.entries(value).flatMap(([name, inner]) => leaves(inner, key ? `${key}.${name}` : name))
    : [[key, value]];
}

const entry = (note) =>
  h(
    "li",
    { class: note.kind },
    h("a", { href: link("time", { step: note.step }) }, `Step ${count(note.step)}`),
    h(
      "div",
      {},
      h("p", {}, note.text),
      note.changes.map(describeChange),
      h("small", {}, moment(note.time_ms), note.is_inherited && " · inherited from the parent"),
    ),
  );

async function getPages(pages, failures) {
  const notes = [];
  let before;
  do {
    const page = await get("events", { before, failures });
    notes.push(...page.events);
    before = page.older;
  } while (--pages > 0 && before != null);
  return { notes, hasOlder: before != null };
}

export function events(root) {
  const search = searchBox("Find a setting", (find) => adjust({ find }));
  const onlyFailures = h("button", {
    class: "chip",
    onclick: () => adjust({ failures: params.failures ? null : 1 }),
  });
  const [story, table, facts] = [h("div"), h("div"), h("dl", { class: "settings" })];
  fill(
    root,
    h("section", { class: "card" }, h("header", {}, h("h3", {}, "Events"), onlyFailures), story),
    h(
      "div",
      { class: "column" },
      h("section", { class: "card" }, h("header", {}, h("h3", {}, "Run")), facts),
      h("section", { class: "card" }, h("header", {}, h("h3", {}, "Settings"), search), table),
    ),
  );
  const [storyChanged, tableChanged, factsChanged] = [changes(), changes(), changes()];
  const rows = (pairs) =>
    pairs.map(([key, value]) => h("div", {}, h("dt", {}, key), h("dd", {}, value)));
  let summary,
    params,
    settings,
    pages = 1;

  const loadStory = loader(
    ({ notes, hasOlder }) =>
      storyChanged(notes, hasOlder) &&
      fill(
        story,
        notes.length ? h("ol", { class: "story" }, notes.map(entry)) : empty("No task has failed"),
        hasOlder && h("button", { onclick: showOlder }, "Older events"),
      ),
    (error) => storyChanged(error.message) && fill(story, failed(error)),
  );
  const loadSettings = loader(
    (answer) => {
      settings = leaves(answer, "");
      showSettings();
    },
    (error) => settings ?? fill(table, failed(error)),
  );

  function showOlder() {
    pages += 1;
    update(summary, params);
  }

  function showSettings() {
    if (!settings || !tableChanged(settings, params.find)) return;
    const wanted = (params.find ?? "").toLowerCase();
    // Most keys are unset, and are listed only when asked for.
    const shown = settings.filter(([key, value]) =>
      wanted ? key.toLowerCase().includes(wanted) : value !== null,
    );
    fill(
      table,
      shown.length
        ? h("dl", { class: "settings" }, rows(shown.map(([key, value]) => [key, setting(value)])))
        : empty("No setting matches"),
    );
  }

  function update(...latest) {
    [summary, params] = latest;
    const { run, folder } = summary;
    const failures = params.failures ? true : null;
    showValue(search, params.find ?? "");
    fill(onlyFailures, `Only failures (${count(run.failures)})`).ariaPressed = String(
      failures != null,
    );
    const known = [
      ["id", run.id],
      ["folder", folder],
      ["model", run.model],
      ["weights_digest", run.standing.weights_digest],
    ];
    if (run.fork) known.push(["parent", `${run.fork.parent}, after ${run.fork.step} steps`]);
    if (factsChanged(known)) fill(facts, rows(known));
    loadStory([run.events, pages, failures], () => getPages(pages, failures));
    loadSettings(run.marks, () => get("settings"));
    showSettings();
  }

  return { update };
}
