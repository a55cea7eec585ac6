// The groups that pass a filter, fetched a page at a time as the reader scrolls.

import { get } from "./api.js";
import { changes, empty, failed, fill, h, swatch } from "./dom.js";
import { count, number, plural, words } from "./format.js";
import { highlighted } from "./highlight.js";

const SQUARES_MAX = 32;
const PAGE = 50;

/** `href(group)` is where an entry leads, and `loaded()` hears of each page. */
export function groupList({ href, loaded }) {
  const [entries, foot] = [h("div"), h("div", { class: "foot" })];
  const element = h(
    "div",
    { class: "card group-list", onscroll: () => fetchMore() },
    entries,
    foot,
  );
  const [isOtherFilter, isOtherVersion] = [changes(), changes()];
  let filter,
    color,
    selected,
    groups = [],
    next = null,
    turn = 0,
    isBusy = false;

  const keyOf = (group) => `${group.step}.${group.index}`;

  const entry = (group) =>
    h(
      "a",
      { class: "entry", "data-key": keyOf(group), href: href(group) },
      h(
        "div",
        { class: "title" },
        filter.row != null
          ? `Step ${count(group.step)}`
          : highlighted(group.error ?? group.question, filter.text),
      ),
      h("div", { class: "excerpt" }, highlighted(group.excerpt, filter.text)),
      h(
        "div",
        { class: "facts" },
        h(
          "span",
          { class: "squares" },
          group.reasons
            .slice(0, SQUARES_MAX)
            .map((reason) => h("i", { class: reason, title: words(reason) })),
        ),
        h("b", {}, group.reasons.length ? number(group.score, 2) : "no score"),
        h(
          "span",
          { class: "where" },
          filter.step == null && filter.row == null && `step ${count(group.step)}`,
          swatch(color(group.domain), "dot"),
          group.domain,
        ),
      ),
    );

  function showFoot() {
    const isFiltered = filter.text || filter.domain || filter.verdict || filter.outcome;
    if (next) fill(foot, isBusy && filter.text ? `Searching step ${count(next.from_step)}…` : "…");
    else if (groups.length) fill(foot, plural(groups.length, "group"));
    else if (isFiltered)
      fill(
        foot,
        empty(
          "No group matches",
          filter.step != null && "Other steps may have one: choose “All steps”.",
        ),
      );
    else fill(foot, empty("No groups here"));
  }

  function markSelected() {
    for (const link of entries.children)
      link.ariaCurrent = link.dataset.key === selected ? "true" : null;
  }

  /** Fetches pages until there are `wanted` groups. Those to `replace` stay until then. */
  async function fetchPages(wanted, replace) {
    const ownTurn = ++turn;
    const found = replace ? [] : groups;
    let from = replace ? {} : next;
    isBusy = true;
    try {
      while (from && found.length < wanted) {
        const page = await get("groups", { ...filter, ...from });
        if (ownTurn !== turn) return;
        found.push(...page.groups);
        from = page.next;
        if (replace) continue;
        next = from;
        entries.append(...page.groups.map(entry));
        showFoot();
        markSelected();
        loaded();
      }
    } catch (error) {
      if (ownTurn !== turn) return;
      // Forgetting the version makes the next poll try again.
      isOtherVersion();
      [isBusy, next] = [false, null];
      return fill(foot, failed(error));
    }
    [isBusy, next] = [false, from];
    if (replace && JSON.stringify(found) !== JSON.stringify(groups)) {
      groups = found;
      fill(entries, groups.map(entry));
      markSelected();
    }
    showFoot();
    loaded();
  }

  function fetchMore() {
    const isNearEnd = element.scrollHeight - element.scrollTop < element.clientHeight * 2;
    if (next && !isBusy && isNearEnd) fetchPages(groups.length + PAGE, false);
  }

  return {
    element,
    first: () => groups[0],
    isComplete: () => !isBusy && !next,
    neighbour: (by) => groups[groups.findIndex((group) => keyOf(group) === selected) + by],

    /** A new `version` reloads the same filter in place. */
    update(wanted, version, domainColor) {
      [filter, color] = [wanted, domainColor];
      if (isOtherFilter(filter)) {
        isOtherVersion(version);
        [groups, next] = [[], {}];
        [entries, foot].forEach((part) => fill(part));
        fetchPages(PAGE, false);
      } else if (!isBusy && isOtherVersion(version)) {
        fetchPages(Math.max(PAGE, groups.length), true);
      }
    },

    select(group) {
      const key = group && keyOf(group);
      if (key === selected) return;
      selected = key;
      markSelected();
      const link = entries.querySelector("[aria-current]");
      if (!link) return;
      // Unlike scrollIntoView, this leaves a narrow window's own scroll alone.
      const lowest = link.offsetTop + link.offsetHeight - element.clientHeight;
      element.scrollTop = Math.min(link.offsetTop, Math.max(lowest, element.scrollTop));
    },
  };
}
