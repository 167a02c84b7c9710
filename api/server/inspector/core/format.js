// Values as text, and back.

/** A number that JavaScript would write with other digits, such as `1.0`, or an integer past 2**53. */
class Spelled extends Number {
  #source;

  /** @param {string} source */
  constructor(source) {
    super(source);
    this.#source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.#source);
  }
}

/**
 * JSON.parse, but each number keeps its digits, so that nobody approves or sends a changed one.
 * @param {string} text
 * @returns {any}
 */
export const parse = (text) =>
  JSON.parse(text, (_key, value, /** @type {{source?: string}} */ { source } = {}) =>
    source && typeof value === "number" && String(value) !== source ? new Spelled(source) : value,
  );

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
  typeof content === "string" ? content : content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");

/** @param {Message["content"]} content */
export const attachmentsOf = (content) =>
  typeof content === "string" ? undefined : content.filter((part) => part.type !== "text");

/**
 * Such as `approved by ann, with edited arguments`.
 * @param {Decision} decision
 */
export function verdictText({ verdict, by, value, reason }) {
  const edited = verdict === "approved" && value ? ", with edited arguments" : "";
  const said = verdict === "answered" ? json(value, 0) : reason;
  return verdict + (by ? ` by ${by}` : "") + edited + (said ? `: ${said}` : "");
}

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
  return dollars > 0 && dollars < 0.0001 ? "<$0.0001" : `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

/** @param {number} seconds since the epoch */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}
