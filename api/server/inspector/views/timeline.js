// Recent turns, newest first, each as a table with a bar for every call.

import { byId, html, list, setState, setText } from "../core/dom.js";
import { cost, duration, moment, tokens } from "../core/format.js";

const MAX_SPANS = 200;

const showTurns = list(byId("timeline"), turnView);
/** @type {((span: Span) => void) | undefined} */
let openCall;

/**
 * @param {TimedTurn[]} turns oldest first
 * @param {(span: Span) => void} [onOpen] shows a model call, if the caller may see it
 */
export function showTimeline(turns, onOpen) {
  openCall = onOpen;
  byId("no-turns").hidden = turns.length > 0;
  showTurns(turns.toReversed().map((turn, index) => ({ ...turn, isLatest: index === 0 })));
}

/**
 * @param {TimedTurn & {isLatest: boolean}} first
 * @returns {View<TimedTurn & {isLatest: boolean}>}
 */
function turnView(first) {
  const state = html("span", { class: "state" });
  const totals = html("span", { class: "totals" });
  const title = first.function === "chat" && first.input ? first.input : `${first.function} ${first.input}`;
  const headings = ["Call", "When", "Time", "Tokens", "Cost"].map((text) => html("th", { scope: "col" }, text));
  const rows = html("tbody");
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...headings)), rows);
  const omitted = html("p", { class: "hint" });
  const error = html("p", { class: "error" });
  const summary = html("summary", {}, html("span", { class: "title", title }, title), state, totals);
  const element = html("details", { class: "turn card" }, summary, table, omitted, error);
  element.open = first.isLatest;
  const showSpans = list(rows, spanView);
  return {
    element,
    update(turn) {
      setState(state, turn.status);
      const used = tokens(turn) && `${tokens(turn)} tokens`;
      const facts = [moment(turn.start), duration(turn.duration), used, cost(turn.cost)];
      setText(totals, facts.filter(Boolean).join("  ·  "));
      setText(error, turn.error ?? "");
      const hidden = turn.spans.length - MAX_SPANS;
      setText(omitted, hidden > 0 ? `${hidden} earlier calls are not shown.` : "");
      table.hidden = !turn.spans.length;
      showSpans(turn.spans.slice(-MAX_SPANS).map((span) => ({ ...span, turn })));
    },
  };
}

/**
 * @param {Span} latest
 * @returns {View<Span & {turn: TimedTurn}>}
 */
function spanView(latest) {
  const canOpen = openCall && latest.kind === "model";
  const label = canOpen ? html("button", { class: "link", "aria-haspopup": "dialog" }) : html("span");
  if (canOpen) label.addEventListener("click", () => openCall?.(latest));
  const name = html("th", { scope: "row" }, label);
  const bar = html("span", { class: "span", role: "img" });
  const figures = [html("td"), html("td"), html("td")];
  const element = html("tr", {}, name, html("td", {}, html("span", { class: "track" }, bar)), ...figures);
  return {
    element,
    update({ turn, ...span }) {
      latest = span;
      const description = `${span.kind} ${span.name}: ${span.status}${span.error ? `. ${span.error}` : ""}`;
      Object.assign(element.dataset, { kind: span.kind, status: span.status });
      element.title = bar.ariaLabel = description;
      name.dataset.status = span.status;
      setText(label, span.kind === "model" ? span.name.replace(/^[\w-]+:/, "") : span.name);
      name.style.setProperty("--depth", String(span.id.split(".").length - 2));
      const whole = Math.max(turn.duration, 0.001);
      const share = (/** @type {number} */ seconds) => `${Math.min(100, (100 * seconds) / whole)}%`;
      Object.assign(bar.style, { left: share(span.start - turn.start), width: share(span.duration) });
      [duration(span.duration), tokens(span), cost(span.cost)].forEach((text, index) => setText(figures[index], text));
    },
  };
}
