// Values as text, and back.

/**
 * JSON.parse, but an integer past 2**53 keeps its digits, so that nobody approves or sends a rounded one.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, /** @type {{source?: string}} */ { source } = {}) =>
    source && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON?.(source) : value,
  );
}

/**
 * JSON in which characters that are invisible, or that reorder the text around them, are spelled out.
 * @param {unknown} value
 * @param {number} [indent]
 */
export function json(value, indent = 2) {
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, indent).replace(/\p{Cf}/gu, (found) => found.split("").map(escape).join(""));
}

/** @param {unknown} value */
export const textOrJson = (value) => (typeof value === "string" ? value : json(value));

/** @param {Message["content"]} content */
export const contentText = (content) =>
  typeof content === "string"
    ? content
    : content.map((part) => (part.type === "text" ? part.text : `[${part.type}]`)).join("\n");

/** @param {unknown} error */
export const errorText = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

const COUNT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {Timed} timed */
export const tokens = ({ input_tokens: read, output_tokens: written }) =>
  read || written ? `${COUNT.format(read)} → ${COUNT.format(written)}` : "";

/** @param {number | null} dollars */
export function cost(dollars) {
  if (dollars === null) return "";
  return dollars && dollars < 0.0001 ? "<$0.0001" : `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

/** @param {number} seconds since the epoch */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}
