// One question, with the means to approve, edit, answer or deny it that the caller has been granted.

import { ApiError, post } from "../core/api.js";
import { html, onSubmit, setText } from "../core/dom.js";
import { errorText, json, moment, parse, textOrJson, verdictText } from "../core/format.js";
import { shortName } from "../core/names.js";

/**
 * @param {Card} card
 * @param {{can: string[], select(agent: string): void, onChange(): void}} inbox
 * @returns {View<Card>}
 */
export function questionView(card, { can, select, onChange }) {
  const { agent, kind, payload, asker, timestamp, expires } = card.question;
  const isApproval = kind === "approval";
  const title = isApproval ? payload.tool : "Question";
  const text = isApproval ? json(payload.arguments) : textOrJson(payload);
  const shown = html(isApproval || typeof payload !== "string" ? "pre" : "p", {}, text);
  const from = html("button", { class: "link", title: asker }, shortName(asker));
  const when = moment(timestamp) + (expires ? `, until ${moment(expires)}` : "");
  const controls = can.includes(isApproval ? "approve" : "answer")
    ? controlsFor(card, shown, can.includes("edit"), decide)
    : [html("p", { class: "hint" }, "This waits for someone else to answer.")];
  const error = html("p", { class: "error", role: "alert" });
  const outcome = html("p", { role: "status" });
  const dismiss = html("button", {}, "Dismiss");
  const element = html(
    "article",
    { class: "question card", "aria-label": `${title} from ${asker}` },
    html("header", {}, html("b", {}, title), from, html("time", {}, when)),
    shown,
    ...controls,
    error,
  );
  from.addEventListener("click", () => select(agent));
  dismiss.addEventListener("click", () => change({ isDismissed: true }));

  /** @param {Partial<Card>} fields */
  function change(fields) {
    Object.assign(card, fields);
    onChange();
  }

  /** @param {() => Decision} choose */
  async function decide(choose) {
    if (card.isBusy) return;
    change({ isBusy: true, error: "" });
    try {
      const decision = choose();
      const [route, fields] = requestFor(decision);
      // To wait for the turn would hold one of the browser's few connections.
      await post(route, { agent, wait: "false" }, { id: card.id, ...fields });
      change({ isBusy: false, settledAt: performance.now(), decision, isOwn: true });
    } catch (problem) {
      const lost = problem instanceof ApiError && problem.status === 409;
      change({ isBusy: false, ...(lost ? { lost, settledAt: performance.now() } : { error: errorText(problem) }) });
    }
  }

  /** It keeps its height, so that the cards below stay where they are. */
  function settle() {
    element.style.minHeight = `${element.getBoundingClientRect().height}px`;
    element.className = "settled card";
    for (const control of [...controls, error]) control.remove();
    shown.hidden = false;
    element.append(html("div", { class: "actions" }, outcome));
  }

  return {
    element,
    update({ isBusy, settledAt, decision, isOwn, lost, error: problem }) {
      element.ariaBusy = String(Boolean(isBusy));
      setText(error, problem ?? "");
      if (settledAt === undefined || isBusy) return;
      if (!outcome.isConnected) settle();
      if ((lost || problem) && !dismiss.isConnected) outcome.after(dismiss);
      const verdict = decision ? verdictText(decision) : "settled";
      setText(outcome, isOwn ? verdict : `Already ${verdict}${lost ? ". Your answer was not used." : ""}`);
      outcome.classList.toggle("error", Boolean(lost));
      if (isApproval && decision?.value) setText(shown, json(decision.value));
    },
  };
}

/**
 * @param {Card} card
 * @param {HTMLElement} shown the question, or the call's arguments
 * @param {boolean} canEdit
 * @param {(choose: () => Decision) => void} decide
 */
function controlsFor({ id, question }, shown, canEdit, decide) {
  const isApproval = question.kind === "approval";
  const text = shown.textContent ?? "";
  const editor = isApproval
    ? html("textarea", { "aria-label": "Arguments", spellcheck: "false", rows: text.split("\n").length }, text)
    : html("textarea", { "aria-label": "Answer", placeholder: "Answer, as JSON or plain text", rows: 1, required: "" });
  const edit = html("button", { type: "button" }, "Edit");
  const reason = html("input", { "aria-label": "Reason", placeholder: "Reason to deny" });

  // Two forms, so that Enter in the reason denies, and never approves.
  const yes = html("form", { id: `yes-${id}` }, editor);
  const no = html("form", { class: "deny" }, reason, html("button", { class: "danger" }, "Deny"));
  const accept = html("button", { class: "primary", form: yes.id }, isApproval ? "Approve" : "Answer");
  yes.hidden = isApproval;

  /** @returns {Decision} */
  const acceptance = () =>
    isApproval
      ? { verdict: "approved", value: yes.hidden ? null : readArguments(editor.value) }
      : { verdict: "answered", value: readAnswer(editor.value) };
  onSubmit(yes, () => decide(acceptance));
  onSubmit(no, () => decide(() => ({ verdict: "denied", reason: reason.value || null })));
  edit.addEventListener("click", () => {
    [shown.hidden, yes.hidden] = [yes.hidden, shown.hidden];
    edit.textContent = yes.hidden ? "Edit" : "Revert";
    editor.value = text;
    editor.focus();
  });
  return [yes, html("div", { class: "actions" }, accept, ...(isApproval && canEdit ? [edit] : []), no)];
}

/**
 * @param {Decision} decision
 * @returns {[route: string, fields: object]}
 */
function requestFor({ verdict, value, reason }) {
  if (verdict === "approved") return ["approve", { arguments: value }];
  return verdict === "denied" ? ["deny", { reason }] : ["resume", { value }];
}

/** @param {string} text */
function readArguments(text) {
  const value = parse(text);
  if (!text.trimStart().startsWith("{")) throw new TypeError("The arguments must be a JSON object.");
  return value;
}

/**
 * JSON is sent as it was typed. A version such as `1.10` or a code such as `12e4` is text, as a number would lose it.
 * @param {string} text
 */
function readAnswer(text) {
  try {
    const value = parse(text);
    return value instanceof Number && !/^-?[1-9]\d*$|^-?\d+\.0$/.test(text.trim()) ? text : value;
  } catch {
    return text;
  }
}
