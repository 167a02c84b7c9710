// The selected agent's background tasks.

import { byId, html, list, setText } from "../core/dom.js";
import { moment } from "../core/format.js";
import { hold, holdMoved } from "../core/hold.js";

/** @typedef {Task & {progress: string, cancel?: () => void}} Row */

const showRows = list(byId("tasks"), taskView);
// The inbox above can grow or shrink at any time.
new ResizeObserver(() => byId("tasks").querySelectorAll("button").forEach(hold)).observe(byId("inbox"));

/** @param {Row[]} tasks */
export function showTasks(tasks) {
  if (!tasks.length && byId("tasks-section").hidden) return;
  holdMoved(byId("tasks"), () => {
    byId("tasks-section").hidden = !tasks.length;
    showRows(tasks);
  });
}

/**
 * @param {Row} first
 * @returns {View<Row>}
 */
function taskView({ name, started, cancel }) {
  const progress = html("span", { class: "brief" });
  const facts = [html("b", {}, name), progress, html("time", { class: "hint" }, moment(started))];
  const element = html("article", { class: "task card actions", "aria-label": `task ${name}` }, ...facts);
  if (cancel) {
    const button = element.appendChild(html("button", { class: "danger" }, "Cancel task"));
    button.addEventListener("click", () => {
      byId("tasks-title").focus({ preventScroll: true });
      cancel();
    });
  }
  return { element, update: (task) => setText(progress, task.progress) };
}
