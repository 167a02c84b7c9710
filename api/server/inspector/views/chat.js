// The conversation: messages, thinking and tool calls.

import { byId, html, list, setState, setText } from "../core/dom.js";
import { json } from "../core/format.js";

const PAGE = 200;
const NEAR_END_PX = 60;
const MAX_BRIEF_CHARS = 200;

const chat = byId("chat");
const showEntries = list(byId("entries"), entryView);
/** @type {Entry[]} */
let all = [];
let shown = PAGE;

byId("earlier").addEventListener("click", () => {
  shown += PAGE;
  chat.focus();
  showChat(all);
});

/** @param {Entry[]} entries */
export function showChat(entries) {
  const following = chat.scrollHeight - chat.scrollTop - chat.clientHeight < NEAR_END_PX;
  all = entries;
  if (!entries.length) shown = PAGE;
  byId("earlier").hidden = entries.length <= shown;
  byId("no-messages").hidden = entries.length > 0;
  showEntries(entries.slice(-shown));
  if (following) chat.scrollTop = chat.scrollHeight;
}

/**
 * @param {Entry} entry
 * @returns {View<Entry>}
 */
function entryView(entry) {
  if (entry.kind === "call") return callView(entry);
  return entry.kind === "thinking" ? thinkingView() : textView(entry);
}

/**
 * @param {TextEntry} first
 * @returns {View<TextEntry>}
 */
function textView({ kind }) {
  const member = html("span", { class: "member" });
  const text = html("p", { dir: "auto" });
  const element = html("article", { class: `message ${kind}`, "aria-label": kind }, member, text);
  return {
    element,
    update(entry) {
      setText(member, entry.member ?? "");
      setText(text, entry.text);
      element.ariaBusy = String(Boolean(entry.streaming));
    },
  };
}

/** @returns {View<TextEntry>} */
function thinkingView() {
  const brief = html("span", { class: "brief", "aria-hidden": "true" });
  const text = html("p", { dir: "auto" });
  const element = html("details", { class: "thinking" }, html("summary", {}, html("b", {}, "Thinking"), brief), text);
  let streaming = false;
  return {
    element,
    update(entry) {
      // It opens while it is written and closes after, and otherwise stays as the user left it.
      if (streaming !== Boolean(entry.streaming)) element.open = streaming = !streaming;
      setText(brief, entry.text.slice(0, MAX_BRIEF_CHARS));
      setText(text, entry.text);
    },
  };
}

/**
 * @param {CallEntry} first
 * @returns {View<CallEntry>}
 */
function callView(first) {
  const state = html("span", { class: "state" });
  const outcome = html("span", { class: "outcome", "aria-hidden": "true" });
  const heading = html("h3");
  const result = html("pre");
  const brief = html("span", { class: "brief" }, json(first.arguments, 0).slice(0, MAX_BRIEF_CHARS));
  const element = html(
    "details",
    { class: "call card" },
    html("summary", {}, html("b", {}, first.name), brief, state, outcome),
    html("h3", {}, "Arguments"),
    html("pre", {}, json(first.arguments)),
    heading,
    result,
  );
  return {
    element,
    update({ status, text }) {
      setState(state, status);
      setText(outcome, text.slice(0, MAX_BRIEF_CHARS));
      setText(heading, status === "done" || status === "failed" ? "Result" : "Progress");
      setText(result, text);
      heading.hidden = result.hidden = !text;
    },
  };
}
