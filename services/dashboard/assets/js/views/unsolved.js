// The training rows that no response has ever got right.

import { get, loader } from "../api.js";
import { changes, empty, failed, fill, h } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { link } from "../route.js";

const COLUMNS = ["Row", "Question", "Ground truth", "A response"];

const entry = ({ row, responses, step, index, question, ground_truth: truth, response }) =>
  h(
    "div",
    { class: "line-up row" },
    h(
      "div",
      {},
      h("a", { href: link("rollouts", { row, step, group: index }) }, row),
      h("small", {}, `0 of ${count(responses)} right`),
    ),
    h("p", {}, question),
    h("p", {}, h("code", {}, truth)),
    h("p", { class: "muted" }, response),
  );

function list({ graded, unsolved, rows }, read) {
  const caveat = read < 1 && ` ${percent(read, 2)} of the run is read so far.`;
  if (!graded) return empty("No row has been graded yet", caveat);
  if (!unsolved) return empty("Every row has been solved at least once", caveat);
  return h(
    "section",
    { class: "card" },
    h(
      "header",
      {},
      h("h3", {}, `Never solved: ${count(unsolved)} of ${plural(graded, "row")}`),
      h(
        "p",
        { class: "muted" },
        "Such a row is too hard, or its ground truth is wrong. To leave one out, list it in ",
        h("code", {}, "exclude_rows"),
        ".",
        rows.length < unsolved && ` These are the ${rows.length} that were tried most.`,
        caveat,
      ),
    ),
    h(
      "div",
      { class: "line-up" },
      COLUMNS.map((name) => h("small", {}, name)),
    ),
    rows.map(entry),
  );
}

export function unsolved(root) {
  const hasChanged = changes();
  const load = loader(
    (answer) => hasChanged(answer) && fill(root, list(...answer)),
    (error) => hasChanged(error.message) && fill(root, failed(error)),
  );
  return {
    update({ run }) {
      const read = run.prompts_indexed;
      load([run.curves_version, read], async () => [await get("unsolved"), read]);
    },
  };
}
