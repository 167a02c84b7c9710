// The form that sends, steers and cancels, and the heading that says whom it talks to.

import { byId, fieldById, onSubmit, setState, setText } from "../core/dom.js";
import { errorText } from "../core/format.js";
import { isChild } from "../core/names.js";

const form = /** @type {HTMLFormElement} */ (byId("composer"));
const message = fieldById("message");

/** @param {unknown} error `null` clears it */
export const showProblem = (error) => setText(byId("problem"), error === null ? "" : errorText(error));

/**
 * @param {string} name
 * @param {string} state
 */
export function showAgent(name, state) {
  setText(byId("agent-name"), name);
  setState(byId("agent-state"), state);
  form.hidden = isChild(name);
  message.placeholder = state === "paused" ? "A new message withdraws the open questions" : "Message";
  const buttons = { steer: state === "thinking", cancel: state === "thinking" || state === "paused" };
  for (const [id, wanted] of Object.entries(buttons)) {
    if (!wanted && document.activeElement === byId(id)) message.focus();
    byId(id).hidden = !wanted;
  }
}

export const focusComposer = () => message.focus();

/** @param {{say: (route: string, text: string) => Promise<void>, cancel: () => Promise<void>}} actions */
export function connectComposer({ say, cancel }) {
  onSubmit(form, async ({ submitter }) => {
    const text = message.value;
    message.value = "";
    message.focus();
    showProblem(null);
    try {
      await say(submitter === byId("steer") ? "steer" : "send", text);
    } catch (error) {
      message.value = [text, message.value].filter(Boolean).join("\n");
      showProblem(error);
    }
  });
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (message.value) form.requestSubmit();
  });
  byId("cancel").addEventListener("click", () => cancel().catch(showProblem));
}
