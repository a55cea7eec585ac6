// Numbers, times and names, as people read them.

const MINUS = "−";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function number(value, digits = 3) {
  if (value == null) return "–";
  const size = Math.abs(value);
  let text;
  if (size === 0) text = "0";
  else if (size < 1e-3 || size >= 1e15)
    text = size.toExponential(digits - 1).replace(/\.?0*e/, "e");
  else if (size >= 1e4 && digits <= 3) text = compact.format(size);
  else if (size >= 10 ** digits) text = count(Math.round(size));
  else text = String(Number(size.toPrecision(digits)));
  return value < 0 ? MINUS + text : text;
}

export const signed = (value, format = number) => (value > 0 ? "+" : "") + format(value);
export const percent = (share, digits = 3) => `${number(share * 100, digits)}%`;
export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${number(seconds / 60)} min`;
  return `${number(seconds / 3600)} h`;
}

export const moment = (ms) =>
  new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A setting's value. */
export const setting = (value) =>
  typeof value === "number" && value !== 0 && Math.abs(value) < 1e-3
    ? value.toExponential()
    : JSON.stringify(value);

export const words = (name) => name.replaceAll("_", " ");

/** Round values that cover the range, for the ticks of an axis. */
export function ticks(low, high, wanted, smallest = 0) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(
    smallest,
    power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999),
  );
  const first = Math.floor(low / gap + 1e-9);
  const length = Math.ceil(high / gap - 1e-9) - first + 1;
  return Array.from({ length }, (_, n) => Number(((first + n) * gap).toPrecision(12)));
}

const SERIES_COLORS = 8;

/** A domain has the same colour everywhere. */
export const seriesColor = (position) => `var(--series-${position % SERIES_COLORS})`;
