// One model call: what it was sent, and what it answered.

import { get } from "../core/api.js";
import { html } from "../core/dom.js";
import { attachmentsOf, contentText, json } from "../core/format.js";
import { showSheet } from "./sheet.js";

const OPEN_MESSAGES = 20;

/**
 * @param {string} agent
 * @param {Span} span
 */
export async function showExchange(agent, span) {
  /** @type {{prompt: {system: string?, messages: Message[]?, tools: unknown[]?, missing?: string[]}, reply: Message?}} */
  const { prompt, reply } = await get("prompt", { agent, span: span.id });
  const messages = prompt.messages ?? [];
  const sent = html("section", { "aria-label": "Sent" }, html("h2", {}, "Sent"));
  if (prompt.missing) sent.append(html("p", { class: "mark" }, `The store lacks its ${prompt.missing.join(" and ")}.`));
  if (prompt.system) sent.append(part("system", prompt.system, true));
  if (prompt.tools?.length) sent.append(part(`tools (${prompt.tools.length})`, json(prompt.tools), false));
  messages.forEach((each, at) => sent.append(part(each.role, textOf(each), at >= messages.length - OPEN_MESSAGES)));
  const none = html("p", { class: span.error ? "error" : "hint" }, span.error ?? "No reply yet.");
  const answer = reply ? part("assistant", textOf(reply), true) : none;
  showSheet(span.name, sent, html("section", { "aria-label": "Answered" }, html("h2", {}, "Answered"), answer));
}

/**
 * @param {string} label
 * @param {string} text
 * @param {boolean} isOpen
 */
const part = (label, text, isOpen) =>
  html("details", isOpen ? { open: "" } : {}, html("summary", {}, html("b", {}, label)), html("pre", {}, text));

/** @param {Message} message */
function textOf({ thinking, content, tool_calls: calls = [] }) {
  const files = (attachmentsOf(content ?? "") ?? []).map(({ type }) => `[${type}]`);
  const called = calls.map((call) => `${call.name}(${json(call.arguments, 0)})`);
  return [thinking && `[thinking] ${thinking}`, contentText(content ?? ""), ...files, ...called].filter(Boolean).join("\n");
}
