// The form that sends, steers and cancels, and the heading that says whom it talks to.

import { post } from "../core/api.js";
import { byId, fieldById, onSubmit, setState, setText } from "../core/dom.js";
import { draftOf, newKey } from "../core/drafts.js";
import { errorText } from "../core/format.js";
import { hold } from "../core/hold.js";
import { isChild } from "../core/names.js";

const form = /** @type {HTMLFormElement} */ (byId("composer"));
const message = fieldById("message");
const cancel = byId("cancel");
/** What the form is about. Each action takes it as it was when the user acted. */
let shown = { name: "", turn: "" };

/** @param {unknown} error `null` clears it */
export const showProblem = (error) => setText(byId("problem"), error === null ? "" : errorText(error));

/**
 * @param {string} name
 * @param {string} state
 * @param {string} turn the id of the open turn, if there is one
 */
export function showAgent(name, state, turn) {
  if (name !== shown.name) message.value = draftOf(name).text;
  if (turn !== shown.turn) hold(cancel);
  shown = { name, turn };
  setText(byId("agent-name"), name);
  byId("agent-name").title = name;
  setState(byId("agent-state"), state);
  form.hidden = isChild(name);
  message.placeholder = state === "paused" ? "A new message withdraws the open questions" : "Message";
  for (const [id, wanted] of Object.entries({ steer: state === "thinking", cancel: Boolean(turn) })) {
    if (!wanted && document.activeElement === byId(id)) message.focus();
    byId(id).hidden = !wanted;
  }
}

export const focusComposer = () => message.focus();

/** @param {() => void} onChange is told when the conversation may have changed */
export function connectComposer(onChange) {
  onSubmit(form, ({ submitter }) => say(submitter === byId("steer") ? "steer" : "send").then(onChange));
  message.addEventListener("input", () => (draftOf(shown.name).text = message.value));
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (message.value) form.requestSubmit();
  });
  cancel.addEventListener("click", () => {
    const { name: agent, turn } = shown;
    hold(cancel);
    message.focus(); // A second Enter must not reach the next turn.
    post("cancel", { agent, turn }, {}).then(onChange, showProblem);
  });
}

/** @param {"send" | "steer"} route */
async function say(route) {
  const [agent, text] = [shown.name, message.value];
  const draft = draftOf(agent);
  const sent = draft.unconfirmed?.text === text ? draft.unconfirmed : { text, key: newKey() };
  draft.unconfirmed = sent;
  draft.text = message.value = "";
  message.focus();
  showProblem(null);
  try {
    await post(route, { agent }, { message: text, key: sent.key });
    if (draft.unconfirmed === sent) delete draft.unconfirmed;
  } catch (error) {
    draft.unconfirmed = sent;
    draft.text = [text, draft.text].filter(Boolean).join("\n");
    if (agent === shown.name) message.value = draft.text;
    showProblem(`The message to ${agent} may not have arrived. ${errorText(error)}`);
  }
}
