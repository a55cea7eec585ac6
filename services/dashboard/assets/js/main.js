// Polls the run, and shows the view that the URL names.

import { get } from "./api.js";
import { changes, empty, fill, h, hideTooltip } from "./dom.js";
import { showHeader } from "./header.js";
import { current } from "./route.js";
import { curves } from "./views/curves.js";
import { events } from "./views/events.js";
import { rollouts } from "./views/rollouts.js";
import { timeView } from "./views/time.js";
import { unsolved } from "./views/unsolved.js";

// Each fills an element, and returns `update(summary, params)` and the keys that it takes.
const VIEWS = new Map(Object.entries({ curves, rollouts, time: timeView, events, unsolved }));
const POLL_MS = 1000;
const POLL_WHILE_READING_MS = 120;

const main = document.querySelector("main");
const tabs = [...document.querySelectorAll("nav a")];
const help = document.getElementById("keys");
const isOtherView = changes();
const state = { summary: null, waiting: null, offline: false };
let shown = null;

function render() {
  const { view, params } = current();
  const name = VIEWS.has(view) ? view : "curves";
  for (const tab of tabs) {
    const isOpen = tab.hash.startsWith(`#/${name}`);
    tab.ariaCurrent = isOpen ? "page" : null;
    // A tab leads back to where its reader left it.
    if (isOpen && view === name) tab.hash = location.hash;
  }
  showHeader(state);
  if (!state.summary) return;
  const { run, loaded, folder, damage } = state.summary;
  if (isOtherView(name, run?.id, loaded, !run && damage)) {
    hideTooltip();
    const root = h("div", { class: `view ${name}` });
    fill(main, root).scrollTop = 0;
    // Focus lets the arrow keys scroll the view.
    main.focus();
    shown = run && loaded ? VIEWS.get(name)(root) : null;
    if (!loaded) fill(root, empty("Reading the log…"));
    else if (!run && damage) fill(root, empty("This run cannot be read"));
    else if (!run)
      fill(
        root,
        empty(
          "No run yet",
          "This page will show it as soon as one starts in ",
          h("code", {}, folder),
        ),
      );
  }
  shown?.update(state.summary, params);
}

async function pollRun() {
  if (!document.hidden || !state.summary) {
    const summary = await get("run").catch(() => null);
    state.offline = !summary;
    state.summary = summary ?? state.summary;
  }
  const { loaded, run } = state.summary ?? {};
  const isReading = !state.offline && (!loaded || run?.prompts_indexed < 0.99);
  setTimeout(pollRun, isReading ? POLL_WHILE_READING_MS : POLL_MS);
  render();
}

async function pollWaiting() {
  if (!document.hidden && !state.offline && !state.summary?.run?.standing.finished) {
    const waiting = await get("waiting").catch(() => null);
    // A coordinator that has just gone may have finished the run, which the log will soon say.
    if (state.waiting?.live && !waiting?.live)
      await new Promise((done) => setTimeout(done, 2 * POLL_MS));
    state.waiting = waiting;
    showHeader(state);
  }
  setTimeout(pollWaiting, POLL_MS);
}

function setUpTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = () => (root.dataset.theme = localStorage.getItem("theme") ?? systemTheme());
  system.addEventListener("change", apply);
  document.getElementById("theme").addEventListener("click", () => {
    const wanted = root.dataset.theme === "dark" ? "light" : "dark";
    if (wanted === systemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", wanted);
    apply();
  });
  apply();
}

const KEYS = {
  ...Object.fromEntries(tabs.map((tab, position) => [position + 1, () => tab.click()])),
  "/": () => main.querySelector("input[type=search]")?.focus(),
  "?": () => (help.open ? help.close() : help.showModal()),
  t: () => document.getElementById("theme").click(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  const inField = event.target.matches?.("input, select");
  const leave = ["Escape", "Enter"].includes(event.key) && event.target.matches?.("input");
  const action = inField
    ? leave && (() => event.target.blur())
    : (shown?.keys?.[event.key] ?? KEYS[event.key]);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", render);
addEventListener("scroll", hideTooltip, true);
document.getElementById("help").addEventListener("click", KEYS["?"]);
pollRun();
pollWaiting();
setUpTheme();
