// All that the reader has chosen lives in the URL's fragment: #/VIEW?NAME=VALUE&…

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params = {}) {
  const pairs = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return `#/${view}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;
}

/** Goes to another place, from which Back returns. */
export function go(view, params) {
  location.hash = link(view, params);
}

/** Changes some of this view's parameters, without an entry in the history. */
export function adjust(changed) {
  const { view, params } = current();
  location.replace(link(view, { ...params, ...changed }));
}

/** A parameter that should be a step or an index. */
export const whole = (text) => (/^\d{1,9}$/.test(text ?? "") ? Number(text) : undefined);
