// The conversation: messages, thinking and tool calls.

import { byId, html, list, setState, setText } from "../core/dom.js";
import { json, moment, textOrJson, verdictText } from "../core/format.js";
import { markdown } from "../core/markdown.js";
import { attachment } from "../core/media.js";

const PAGE = 200;
const NEAR_END_PX = 60;
const MAX_BRIEF_CHARS = 200;

const chat = byId("chat");
const showEntries = list(byId("entries"), entryView);
/** @type {Entry[]} */
let all = [];
/** The id of the first entry that is shown. @type {string | undefined} */
let first;
/** Fetches the page before the entries, if there is one. @type {(() => Promise<unknown>) | undefined} */
let loadEarlier;

byId("earlier").addEventListener("click", async () => {
  if (first === all[0]?.id) await loadEarlier?.();
  const anchor = byId("entries").firstElementChild;
  const top = () => anchor?.getBoundingClientRect().top ?? 0;
  const before = top();
  chat.focus({ preventScroll: true });
  showFrom(all.findIndex((entry) => entry.id === first) - PAGE);
  chat.scrollTop += top() - before;
});

// An image takes up its room only once it is decoded.
let isFollowing = true;
chat.addEventListener("load", () => isFollowing && scrollToEnd(), { capture: true });
chat.addEventListener("scroll", () => (isFollowing = isNearEnd()));

const isNearEnd = () => chat.scrollHeight - chat.scrollTop - chat.clientHeight < NEAR_END_PX;
const scrollToEnd = () => (chat.scrollTop = chat.scrollHeight);

/**
 * @param {Entry[]} entries
 * @param {() => Promise<unknown>} [earlier] adds the entries before these
 */
export function showChat(entries, earlier) {
  isFollowing = isNearEnd();
  [all, loadEarlier] = [entries, earlier];
  byId("no-messages").hidden = entries.length > 0;
  // While the user reads further up, new entries push no old ones out.
  const kept = isFollowing ? -1 : entries.findIndex((entry) => entry.id === first);
  showFrom(kept < 0 ? entries.length - PAGE : kept);
  if (isFollowing) scrollToEnd();
}

/**
 * Scroll to an entry, and say whether there is one.
 * @param {string} id
 */
export function revealEntry(id) {
  const index = all.findIndex((entry) => entry.id === id);
  if (index < 0) return false;
  const start = Math.min(index, all.findIndex((entry) => entry.id === first));
  showFrom(start);
  const element = /** @type {HTMLElement} */ (byId("entries").children[index - start]);
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "center" });
  isFollowing = isNearEnd();
  return true;
}

/** @param {number} index */
function showFrom(index) {
  const entries = all.slice(Math.max(0, index));
  first = entries[0]?.id;
  byId("earlier").hidden = index <= 0 && !loadEarlier;
  showEntries(entries);
}

/**
 * @param {Entry} entry
 * @returns {View<Entry>}
 */
function entryView(entry) {
  if (entry.kind === "call") return callView(entry);
  if (entry.kind === "decision") return decisionView(entry);
  return entry.kind === "thinking" ? thinkingView() : textView(entry);
}

/**
 * @param {TextEntry} first
 * @returns {View<TextEntry>}
 */
function textView({ kind, attachments = [] }) {
  const member = html("span", { class: "member" });
  const isMarkdown = kind === "assistant";
  const text = isMarkdown ? html("div", { class: "markdown" }) : html(kind === "result" ? "pre" : "p", { dir: "auto" });
  const showText = isMarkdown ? markdown(text) : (/** @type {string} */ plain) => setText(text, plain);
  const files = html("div", { class: "attachments" }, ...attachments.map(attachment));
  const mark = html("p", { class: "mark" });
  const element = html("article", { class: `message ${kind}`, "aria-label": kind }, member, text, files, mark);
  return {
    element,
    update(entry) {
      setText(member, entry.member ?? "");
      showText(entry.text);
      setText(mark, entry.mark ?? "");
      element.ariaBusy = String(Boolean(entry.streaming));
    },
  };
}

/**
 * @param {DecisionEntry} first
 * @returns {View<DecisionEntry>}
 */
function decisionView({ question: { kind, payload }, decision }) {
  const isApproval = kind === "approval";
  const element = html(
    "article",
    { class: "decision", "aria-label": "decision", "data-verdict": decision.verdict },
    html("p", {}, html("b", {}, isApproval ? payload.tool : "Question"), ` ${verdictText(decision)}`),
    html("time", {}, moment(decision.timestamp ?? 0)),
    html("code", {}, isApproval ? json(decision.value ?? payload.arguments, 0) : textOrJson(payload)),
  );
  if (isApproval && decision.value) element.append(html("code", {}, "in place of ", json(payload.arguments, 0)));
  return { element, update() {} };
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
  const [brief, given] = [html("span", { class: "brief" }), html("pre")];
  const files = html("div", { class: "attachments" });
  const element = html(
    "details",
    { class: "call card" },
    html("summary", {}, html("b", {}, first.name), brief, state, outcome),
    html("h3", {}, "Arguments"),
    given,
    heading,
    result,
    files,
  );
  /** @type {unknown} */
  let shownArguments;
  return {
    element,
    update({ arguments: values, status, text, attachments = [] }) {
      // An approval can change them.
      if (values !== shownArguments) {
        shownArguments = values;
        setText(brief, json(values, 0).slice(0, MAX_BRIEF_CHARS));
        setText(given, json(values));
      }
      if (!files.hasChildNodes()) files.append(...attachments.map(attachment));
      setState(state, status);
      setText(outcome, text.slice(0, MAX_BRIEF_CHARS) || attachments.map(({ type }) => `[${type}]`).join(" "));
      setText(heading, status === "done" || status === "failed" ? "Result" : "Progress");
      setText(result, text);
      heading.hidden = result.hidden = !text;
    },
  };
}
