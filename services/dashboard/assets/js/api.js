// Requests to the server.

/** `query` is an object, whose empty values are left out, or a list of pairs. */
export async function get(route, query = {}) {
  const pairs = Array.isArray(query) ? query : Object.entries(query);
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  const response = await fetch(`api/${route}?${search}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const getCurves = (names) =>
  get(
    "curves",
    names.map((name) => ["name", name]),
  );

/**
 * Returns `load(key, request)`, which makes the request only if the key has changed or the last one
 * failed. An answer that a newer one has overtaken is dropped, as are all after `forget()`.
 */
export function loader(show, fail) {
  let lastKey;
  let asked = 0;
  let shown = 0;
  const load = async (key, request) => {
    if (lastKey === JSON.stringify(key)) return;
    lastKey = JSON.stringify(key);
    const turn = ++asked;
    let answer;
    try {
      answer = await request();
    } catch (error) {
      if (turn === asked) {
        [lastKey, shown] = [undefined, turn];
        fail(error);
      }
      return;
    }
    if (turn > shown) {
      shown = turn;
      show(answer);
    }
  };
  load.forget = () => ([lastKey, shown] = [undefined, ++asked]);
  return load;
}
