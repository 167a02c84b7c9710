// The dialog that shows one thing at a time over the page.

import { byId, html, setText } from "../core/dom.js";
import { hold } from "../core/hold.js";

const sheet = /** @type {HTMLDialogElement} */ (byId("sheet"));
byId("close-sheet").addEventListener("click", () => sheet.close());

/**
 * @param {string} title
 * @param {Node[]} content
 */
export function showSheet(title, ...content) {
  setText(byId("sheet-title"), title);
  byId("sheet-content").replaceChildren(...content);
  sheet.showModal();
  byId("close-sheet").focus(); // A second Enter must not choose anything.
}

/**
 * A button that closes the dialog, and then acts. It may appear under the pointer, so it is held.
 * @param {string} style
 * @param {() => unknown} act
 * @param {(Node | string)[]} label
 */
export function choice(style, act, ...label) {
  const button = html("button", { class: style }, ...label);
  button.addEventListener("click", () => {
    sheet.close();
    act();
  });
  hold(button);
  return button;
}
