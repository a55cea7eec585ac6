// One group in full: its prompt, and each response with what it earned.

import { h, hideTooltip, readoutRow, showTooltip, swatch } from "./dom.js";
import { count, number, percent, plural, signed, words } from "./format.js";
import { highlighted, matches } from "./highlight.js";

const FINISHES = { length: "cut off at the limit", stop_string: "ended by a stop string" };
// An offline record's responses borrow the verdicts' colours.
const SIDES = { chosen: "correct", target: "correct", rejected: "wrong" };
// A token this unlikely, or more so, has the full shade.
const DARKEST_LOG_PROB = Math.log(0.01);

const shade = (logProb) => Math.min(1, Math.max(0, logProb / DARKEST_LOG_PROB)) ** 0.7;
const fact = (name, value) => h("span", { class: "fact" }, name, h("b", {}, value));

function tokens({ pieces, finish }, needle) {
  const found = matches(pieces.map(([text]) => text).join(""), needle);
  let end = 0;
  const spans = pieces.map(([text, logProb], position) => {
    const start = end;
    end += text.length;
    const kinds = [
      found.some(([from, to]) => from < end && to > start) && "found",
      /^\s*\n\s*$/.test(text) && "break",
      finish === "end_token" && position === pieces.length - 1 && "end",
    ];
    return h(
      "span",
      { class: kinds.filter(Boolean).join(" ") || null, "--shade": shade(logProb).toFixed(2) },
      text,
    );
  });
  const explain = (event) => {
    const piece = pieces[spans.indexOf(event.target)];
    if (!piece) return hideTooltip();
    const [text, logProb, size, advantage] = piece;
    showTooltip(
      event.clientX,
      event.clientY,
      h("strong", {}, h("code", {}, JSON.stringify(text)), size > 1 && ` (${size} tokens)`),
      readoutRow("Probability", percent(Math.exp(logProb))),
      readoutRow("Log-prob", number(logProb)),
      advantage != null && readoutRow("Advantage", signed(advantage)),
    );
  };
  return h(
    "div",
    { class: "text tokens", onpointermove: explain, onpointerleave: hideTooltip },
    spans,
  );
}

const ENDS = { terminated: "Ended", turn_limit: "Out of turns", context_full: "The context is full" };

const written = (it, needle) =>
  it.pieces ? tokens(it, needle) : h("div", { class: "text" }, highlighted(it.text, needle));

const observed = (text, needle) => h("pre", { class: "observation" }, highlighted(text, needle));

function turns({ turns, final_observation, end }, needle) {
  const turn = (it, position) =>
    h(
      "li",
      { class: "turn" },
      observed(it.observation, needle),
      h(
        "div",
        { class: "move" },
        h(
          "header",
          {},
          fact(it.call ? "call" : "turn", count(position + 1)),
          it.call && fact("row", count(it.call.row + 1)),
          it.action ? fact(it.call ? "tool call" : "action", it.action) : null,
          it.reward != null && fact("reward", number(it.reward)),
          it.advantage != null && fact("advantage", signed(it.advantage)),
          FINISHES[it.finish] && h("span", { class: "tag" }, FINISHES[it.finish]),
        ),
        written(it, needle),
        it.prompt != null &&
          h("details", {}, h("summary", {}, "What the model read"), observed(it.prompt, needle)),
      ),
    );
  const ending = h("div", { class: "move muted" }, ENDS[end] ?? `Failed: ${end.failed}`);
  return h(
    "ol",
    { class: "turns" },
    turns.map(turn),
    h("li", { class: "turn last" }, observed(final_observation, needle), ending),
  );
}

// With `judge_undecided`, the component `judged` says who gave the verdict.
function component([name, value]) {
  return name === "judged" ? fact("decided by", value ? "the judge" : "the rules") : fact(name, number(value));
}

function response(it, sample, largest, { text: needle, verdict }) {
  const { grade, advantage } = it;
  const reason = grade?.reason ?? SIDES[it.side] ?? "unscored";
  return h(
    "article",
    { class: `response ${verdict && verdict !== reason ? "passed-over" : ""}` },
    h(
      "header",
      {},
      h("span", { class: "sample" }, sample),
      h("span", { class: `verdict ${reason}` }, grade ? words(reason) : (it.side ?? "not scored yet")),
      grade?.score != null && fact("score", number(grade.score)),
      grade && grade.reward !== grade.score && fact("reward", number(grade.reward)),
      grade?.components.map(component),
      h(
        "span",
        { class: "fact", title: it.side ? null : `The whole response's log-prob is ${number(it.log_prob)}` },
        plural(it.tokens, "token"),
      ),
      it.episode
        ? h("span", { class: "fact" }, plural(it.episode.turns.length, it.episode.turns[0]?.call ? "call" : "turn"))
        : FINISHES[it.finish] && h("span", { class: "tag" }, FINISHES[it.finish]),
      it.kept === false &&
        h("span", { class: "tag", title: "A mask leaves it out of the policy loss" }, "masked"),
      advantage != null &&
        h(
          "span",
          { class: "advantage" },
          fact("advantage", signed(advantage)),
          h("i", {
            class: advantage < 0 ? "down" : "up",
            "--share": Math.abs(advantage) / largest,
          }),
        ),
    ),
    it.episode ? turns(it.episode, needle) : written(it, needle),
  );
}

/** `follow` is the link to this prompt's history, unless that is open. */
export function showGroup(group, { step, index, filter, color, follow, isPromptOpen }) {
  const largest = Math.max(1e-9, ...group.responses.map((it) => Math.abs(it.advantage ?? 0)));
  const notes = [...group.notes];
  const isPlayed = group.responses.some((it) => it.episode);
  if (group.in_batch === false)
    notes.push("The query filter left this group out of the step's batch.");
  return [
    h(
      "header",
      { class: "asked" },
      h(
        "div",
        { class: "about" },
        h("span", {}, swatch(color(group.domain), "dot"), group.domain),
        group.tag && group.tag !== group.domain ? fact("tag", group.tag) : null,
        fact("row", group.row),
        fact("step", count(step)),
        fact("group", count(index)),
        group.policy != null && group.policy !== step && fact("sampled from policy", count(group.policy)),
        follow && h("a", { class: "button", href: follow, title: "p" }, "Follow across steps"),
      ),
      !isPlayed &&
        h(
          "div",
          { class: `question ${group.question.length > 240 ? "long" : ""}` },
          highlighted(group.question, filter.text),
        ),
      group.ground_truth
        ? h("div", { class: "truth" }, "Expected ", h("code", {}, group.ground_truth))
        : null,
      !isPlayed &&
        h(
          "details",
          { open: isPromptOpen },
          h(
            "summary",
            {},
            `The prompt as the model saw it, ${plural(group.prompt_tokens, "token")}`,
          ),
          h("div", { class: "text" }, highlighted(group.prompt, filter.text)),
        ),
    ),
    notes.map((note) => h("p", { class: "notice quiet" }, note)),
    h(
      "div",
      { class: "responses-head" },
      h(
        "h3",
        {},
        plural(group.responses.length, isPlayed ? "episode" : "response"),
        group.score != null &&
          h("span", { class: "muted" }, ` · mean score ${number(group.score)}`),
      ),
      group.responses.some((it) => it.pieces ?? it.episode?.turns[0]?.pieces) &&
        h(
          "span",
          { class: "scale" },
          "Token probability",
          h("span", {}, "100%"),
          h("i"),
          h("span", {}, "≤ 1%"),
        ),
    ),
    group.responses.map((it, sample) => response(it, sample, largest, filter)),
  ];
}
