// The run's name and standing, and whatever needs the reader's attention.

import { changes, fill, h } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { current, link } from "./route.js";

const byId = (id) => document.getElementById(id);
const [hasChanged, runsChanged] = [changes(), changes()];
const WAITS_SHOWN_MAX = 3;

function condition({ standing }, waiting) {
  if (standing.stopped_early) return ["Stopped early", "calm"];
  if (standing.finished) return ["Finished", "calm"];
  if (standing.stopped) return ["Stopped", "calm"];
  if (standing.paused != null) return ["Paused", "warn"];
  if (!waiting) return ["…", "calm"];
  if (!waiting.live) return ["Not running", "warn"];
  const isStuck = waiting.unresponsive || waiting.tasks.some((task) => task.stalled);
  return isStuck ? ["Waiting", "warn"] : ["Running", "live"];
}

const shellWord = (text) => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

const notice = (tone, title, ...text) =>
  h("div", { class: `notice ${tone}` }, h("strong", {}, title), h("span", {}, text));

function activity({ run, folder }, waiting) {
  const { standing } = run;
  const command = (name) => ["Go on with ", h("code", {}, `reroll ${name} ${shellWord(folder)}`)];
  if (standing.finished || standing.stopped || !waiting) return [];
  const stalled = waiting.tasks.filter((task) => task.stalled);
  const list = (tasks) => [
    tasks
      .slice(0, WAITS_SHOWN_MAX)
      .map((task) => task.description)
      .join(" · "),
    tasks.length > WAITS_SHOWN_MAX && ` · and ${tasks.length - WAITS_SHOWN_MAX} more`,
  ];
  const notices = [];
  if (standing.paused != null)
    notices.push(notice("warn", "Paused", standing.paused, ". ", command("resume")));
  if (waiting.unresponsive) notices.push(notice("warn", "No answer", waiting.unresponsive));
  else if (!waiting.live) {
    const next = standing.next_task && `The next task is to ${standing.next_task}. `;
    notices.push(
      notice(
        "warn",
        "No coordinator",
        `The log ends at ${moment(run.last_event_ms)}. `,
        next,
        command("run"),
      ),
    );
  } else if (stalled.length) notices.push(notice("warn", "Waiting to", list(stalled)));
  else if (standing.paused == null) notices.push(notice("quiet", "Now", list(waiting.tasks)));
  return notices;
}

function troubles({ run, damage, parent, loaded }) {
  const failure = run?.last_failure;
  const isRecent = failure && !run.standing.finished && failure.step + 1 >= run.standing.step;
  return [
    damage && notice("bad", "Only part of this run is shown", damage),
    isRecent &&
      notice(
        "bad",
        h("a", { href: link("events", { failures: 1 }) }, plural(run.failures, "failed task")),
        failure.text,
      ),
    loaded && run?.fork && notice("quiet", "Fork", inheritance(run.fork, parent)),
  ];
}

function inheritance({ parent: id, step }, parent) {
  const copied = step > 1 ? `Steps 0 to ${count(step - 1)} are` : step ? "Step 0 is" : "No step is";
  return [
    `${copied} inherited from ${parent?.name ?? `run ${id}`}`,
    step ? ", with rollouts, times and validation scores, but no validation responses. " : ". ",
    !parent && ["That run was not found; name its folder with ", h("code", {}, "--parent")],
  ];
}

/** With several runs, a menu stands for the name, and leads to the same view of another run. */
function showRuns(runs) {
  const [menu, names] = [byId("runs"), runs.map((run) => run.name)];
  [byId("name").hidden, menu.hidden] = [runs.length > 1, runs.length < 2];
  if (!runsChanged(names)) return;
  fill(
    menu,
    runs.map((run) => h("option", { selected: run.is_shown }, run.name)),
  );
  menu.onchange = () => {
    const root = location.pathname.replace(/runs\/\d+\/$/, "");
    location.href = `${root}runs/${menu.selectedIndex}/${link(current().view)}`;
  };
}

export function showHeader({ summary, waiting, offline }) {
  if (!hasChanged(summary, waiting, offline)) return;
  const run = summary?.run;
  fill(
    byId("notices"),
    offline &&
      notice("bad", "Disconnected", "reroll view does not answer. This page keeps trying."),
    summary && troubles(summary),
    run && summary.loaded && !offline && activity(summary, waiting),
  );
  if (!summary) return;
  document.title = `${summary.name} · reroll`;
  fill(byId("name"), summary.name).title = run
    ? `${summary.folder}\nrun ${run.id}`
    : summary.folder;
  showRuns(summary.runs);
  fill(byId("model"), run?.model);
  if (!run) return fill(byId("standing"));
  const { step, max_steps: planned } = run.standing;
  const [label, tone] = offline
    ? ["Disconnected", "bad"]
    : summary.loaded
      ? condition(run, waiting)
      : ["Reading", "calm"];
  fill(
    byId("standing"),
    h("span", { class: `pill ${tone}` }, label),
    h("span", { class: "steps" }, h("b", {}, count(step)), ` of ${plural(planned, "step")}`),
    h("span", { class: "meter", "--share": step / Math.max(1, planned) }),
  );
}
