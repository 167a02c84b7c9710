// Every open question, with the means to approve, edit, answer or deny it that the caller has been granted.

import { get, post } from "../core/api.js";
import { byId, html, list, onSubmit, setText } from "../core/dom.js";
import { errorText, json, moment, parse, textOrJson } from "../core/format.js";
import { coalesced } from "../core/pacing.js";

const MAX_SHOWN = 50;
const SETTLE_MS = 250;

/**
 * The answer to a decision comes only when the turn next stops, and a browser has few connections to spare.
 * So each request is dropped once its question has gone.
 * @type {Map<string, AbortController>}
 */
const deciding = new Map();

/**
 * @param {{select(agent: string): void, selected(): string | undefined, onError(error: unknown): void}} page
 * @returns {() => void} a function that brings the inbox up to date
 */
export function createInbox({ select, selected, onError }) {
  const inbox = byId("inbox");
  /** The caller's grants. @type {string[] | undefined} */
  let can;
  const showQuestions = list(inbox, (/** @type {Question} */ each) => questionView(each, can ?? [], select, decide));

  const refresh = coalesced(async () => {
    can ??= (await get("access")).can;
    const { questions } = /** @type {{questions: Question[]}} */ (await get("questions"));
    const open = new Set(questions.map((question) => question.id));
    for (const [id, request] of deciding) if (!open.has(id)) request.abort();
    const hadFocus = inbox.contains(document.activeElement);
    // New questions come last, so they move no button from under the pointer.
    showQuestions(questions.filter((question, index) => index < MAX_SHOWN || question.agent === selected()));
    if (hadFocus && !inbox.contains(document.activeElement)) byId("inbox-title").focus();
    setText(byId("inbox-count"), questions.length ? String(questions.length) : "");
    byId("no-questions").hidden = questions.length > 0;
    document.title = questions.length ? `(${questions.length}) Greenroom` : "Greenroom";
  }, onError);

  /**
   * @param {Question} question
   * @param {string} route
   * @param {object} fields
   */
  async function decide({ id, agent }, route, fields) {
    const request = new AbortController();
    deciding.set(id, request);
    const timer = setInterval(refresh, SETTLE_MS);
    try {
      await post(route, agent, { id, ...fields }, request.signal);
    } finally {
      clearInterval(timer);
      deciding.delete(id);
      refresh();
    }
  }

  return refresh;
}

/**
 * @param {Question} question
 * @param {string[]} can
 * @param {(agent: string) => void} select
 * @param {(question: Question, route: string, fields: object) => Promise<void>} decide
 * @returns {View<Question>}
 */
function questionView(question, can, select, decide) {
  const { payload, asker, expires } = question;
  const isApproval = question.kind === "approval";
  const text = isApproval ? json(payload.arguments) : textOrJson(payload);
  const shown = html(isApproval || typeof payload !== "string" ? "pre" : "p", {}, text);
  const rows = text.split("\n").length;
  const editor = isApproval
    ? html("textarea", { "aria-label": "Arguments", spellcheck: "false", rows, hidden: "" }, text)
    : html("textarea", { "aria-label": "Answer", placeholder: "Answer, as JSON or plain text", rows: 1, required: "" });
  const accept = html("button", { class: "primary" }, isApproval ? "Approve" : "Answer");
  const edit = html("button", { type: "button" }, "Edit");
  const reason = html("input", { "aria-label": "Reason", placeholder: "Reason to deny" });
  const error = html("p", { class: "error", role: "alert" });
  const from = html("button", { class: "link", title: asker }, asker);
  const when = moment(question.timestamp) + (expires ? `, until ${moment(expires)}` : "");

  // Two forms, so that Enter in the reason denies, and never approves.
  const yes = html("form", { id: `yes-${question.id}` });
  const no = html("form", { class: "deny" }, reason, html("button", { class: "danger" }, "Deny"));
  accept.setAttribute("form", yes.id);
  const title = isApproval ? payload.tool : "Question";
  const element = html(
    "article",
    { class: "question card", "aria-label": `${title} from ${asker}` },
    html("header", {}, html("b", {}, title), from, html("time", {}, when)),
  );
  from.addEventListener("click", () => select(question.agent));
  if (!can.includes(isApproval ? "approve" : "answer")) {
    element.append(shown, html("p", { class: "hint" }, "This waits for someone else to answer."));
    return { element, update() {} };
  }
  yes.append(shown, editor);
  const canEdit = isApproval && can.includes("edit");
  element.append(yes, html("div", { class: "actions" }, accept, ...(canEdit ? [edit] : []), no), error);

  /** @param {() => [route: string, fields: object]} choose */
  const submit = (choose) => async () => {
    if (element.ariaBusy === "true") return;
    setText(error, "");
    element.ariaBusy = "true";
    try {
      await decide(question, ...choose());
    } catch (problem) {
      element.ariaBusy = "false";
      setText(error, errorText(problem));
    }
  };
  const approval = () => (editor.hidden ? {} : { arguments: readArguments(editor.value) });
  onSubmit(yes, submit(() => (isApproval ? ["approve", approval()] : ["resume", { value: readAnswer(editor.value) }])));
  onSubmit(no, submit(() => ["deny", reason.value ? { reason: reason.value } : {}]));
  edit.addEventListener("click", () => {
    [shown.hidden, editor.hidden] = [editor.hidden, shown.hidden];
    edit.textContent = editor.hidden ? "Edit" : "Revert";
    editor.value = text;
    editor.focus();
  });
  return { element, update() {} };
}

/** @param {string} text */
function readArguments(text) {
  const value = parse(text);
  if (!text.trimStart().startsWith("{")) throw new TypeError("The arguments must be a JSON object.");
  return value;
}

/** @param {string} text */
function readAnswer(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}
