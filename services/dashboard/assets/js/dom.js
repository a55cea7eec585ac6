// Builds the page from nodes. Strings only ever become text nodes, so no text can become markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. Lists are flattened, and null and false left out. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) fragment.append(child);
  }
  element.replaceChildren(fragment);
  return element;
}

/**
 * Returns a test of whether its arguments differ from the last call's. What has not changed is not
 * rebuilt, and so keeps its focus, selection and scroll.
 */
export function changes() {
  let last;
  return (...values) => {
    const before = last;
    last = JSON.stringify(values);
    return last !== before;
  };
}

export const empty = (title, ...hint) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

export const failed = (error) =>
  h(
    "div",
    { class: "empty", role: "alert" },
    h("strong", {}, "This cannot be shown"),
    h("p", {}, error.message),
  );

export const swatch = (color, kind = "") => h("i", { class: `swatch ${kind}`, "--color": color });

export function searchBox(label, search) {
  let timer;
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    maxlength: 200,
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(() => input.isConnected && search(input.value), 150);
    },
  });
  return input;
}

/** Sets a field, unless somebody is typing in it. */
export function showValue(input, value) {
  if (document.activeElement !== input) input.value = value;
}

const tooltip = document.getElementById("tooltip");

export function showTooltip(x, y, ...content) {
  fill(tooltip, content).hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = x + width + 28 < innerWidth ? x + 16 : Math.max(8, x - width - 16);
  const top = Math.max(8, Math.min(y + 14, innerHeight - height - 8));
  tooltip.style.translate = `${left}px ${top}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

export const readoutRow = (label, value, key) =>
  h("div", { class: "readout" }, key, h("span", {}, label), h("b", {}, value));
