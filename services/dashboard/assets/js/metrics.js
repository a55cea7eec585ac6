// Sorts metric names into charts.

import { duration, percent } from "./format.js";

export const SCORE = "critic/score/mean";
export const ACCURACY = "val_correct/all/mean";
export const LENGTH = "token/response_length/mean";
export const STEP_TIME = "time/step_total";
/** The label of a line that covers every domain. A domain's name is never empty. */
export const OVERALL = "";

/** What most people look at first, in the order shown. */
export const FEATURED = new Map([
  [SCORE, { title: "Score", wide: true }],
  [ACCURACY, { title: "Validation accuracy", format: percent, wide: true }],
  ["sft_train/loss", { title: "Loss", wide: true }],
  ["sft_train/val_loss", { title: "Validation loss", wide: true }],
  ["actor/loss", { title: "Loss", wide: true }],
  ["val/actor/acc", { title: "Validation accuracy", format: percent, wide: true }],
  ["actor/acc", { title: "Accuracy", format: percent }],
  ["train/loss", { title: "Loss", wide: true }],
  ["student/val_distill_loss", { title: "Validation divergence", wide: true }],
  ["student/val_loss", { title: "Validation cross-entropy" }],
  ["critic/teacher_kl/mean", { title: "KL from the teachers" }],
  [LENGTH, { title: "Response length" }],
  ["token/cut_off_ratio", { title: "Cut off at the limit", format: percent }],
  ["group/mixed_groups_ratio", { title: "Mixed groups", format: percent }],
  ["critic/entropy/mean", { title: "Entropy" }],
  ["actor_train/grad_norm", { title: "Gradient norm" }],
  ["actor/lr", { title: "Learning rate", exact: true }],
  ["actor/train_infer_gap_mean", { title: "Sampler–trainer gap" }],
  [STEP_TIME, { title: "Step time", format: duration }],
]);

export const family = (name) => name.split("/")[0];
export const isValidation = (name) => /(^|\/)val[_/]/.test(name);

/** A map from each chart's name to its lines: pairs of a domain or tag and that line's metric. */
export function charts(names, domains, wanted = () => true) {
  const families = new Set(names.map(family));
  const place = (name) => {
    const [, kind, tag] = name.match(/^(val_correct|val_score)\/(.+)\/mean$/s) ?? [];
    if (tag) return [`${kind}/all/mean`, tag === "all" ? OVERALL : tag];
    const rest = (domain) => name.slice(domain.length + 1);
    const domain = domains.find(
      (domain) => name.startsWith(`${domain}/`) && families.has(family(rest(domain))),
    );
    return domain ? [rest(domain), domain] : [name, OVERALL];
  };
  const found = new Map();
  for (const name of names) {
    const [chart, label] = place(name);
    if (!wanted(`${name} ${FEATURED.get(chart)?.title ?? ""}`)) continue;
    if (!found.has(chart)) found.set(chart, []);
    found.get(chart)[label === OVERALL ? "unshift" : "push"]([label, name]);
  }
  // A lone domain's line would only hide the overall one.
  for (const lines of found.values()) {
    if (
      lines.length === 2 &&
      lines[0][0] === OVERALL &&
      (domains.length === 1 || isValidation(lines[0][1]))
    )
      lines.pop();
  }
  return found;
}
