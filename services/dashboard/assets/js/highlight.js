// Marks what a search found.

import { h } from "./dom.js";

/** The ranges of `text` that equal `needle` in any case. */
export function matches(text, needle) {
  if (!needle) return [];
  const pattern = new RegExp(needle.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu");
  return [...text.matchAll(pattern)].map((found) => [found.index, found.index + found[0].length]);
}

export function highlighted(text, needle) {
  let done = 0;
  const parts = matches(text, needle).map(([start, end]) => [
    text.slice(done, start),
    h("mark", {}, text.slice(start, (done = end))),
  ]);
  return [parts, text.slice(done)];
}
