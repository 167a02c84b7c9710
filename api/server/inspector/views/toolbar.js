// What can be done with the whole conversation: search, regenerate, change branch, record, clear and delete.

import { get, post } from "../core/api.js";
import { byId, fieldById, html, onSubmit } from "../core/dom.js";
import { contentText, moment } from "../core/format.js";
import { hold } from "../core/hold.js";
import { isChild } from "../core/names.js";
import { focusComposer, showProblem } from "./composer.js";
import { choice, showSheet } from "./sheet.js";

const EXCERPT_CHARS = 240;
const buttons = [...byId("toolbar").querySelectorAll("button")];
/** Each action takes the name as it was when the user acted. */
let shown = "";

/**
 * @param {string} name
 * @param {boolean} isBusy whether a turn is open, which a change to the history would wait for or withdraw
 * @param {string[]} can the caller's grants
 */
export function showToolbar(name, isBusy, can) {
  if (name !== shown) fieldById("query").value = "";
  byId("toolbar").hidden = false;
  for (const button of buttons) {
    const { grant = "", idle } = button.dataset;
    const isOff = isBusy && idle !== undefined;
    if (name !== shown || (button.disabled && !isOff)) hold(button);
    button.hidden = !can.includes(grant) || (grant === "manage" && isChild(name));
    button.disabled = isOff;
  }
  shown = name;
}

/**
 * @param {object} page
 * @param {(message: Message) => unknown} page.reveal scrolls the chat to a message
 * @param {() => void} page.onChange
 * @param {() => void} page.onDelete
 */
export function connectToolbar({ reveal, onChange, onDelete }) {
  /** @type {(route: string, agent: string, body?: object, then?: () => void) => Promise<void>} */
  const change = (route, agent, body = {}, then = onChange) =>
    post(route, { agent, wait: "false" }, body).then(then, showProblem);
  /** @type {Record<string, (agent: string) => unknown>} */
  const actions = {
    regenerate(agent) {
      hold(byId("regenerate"));
      focusComposer();
      return change("regenerate", agent);
    },
    branches: (agent) => chooseBranch(agent, (id) => change("rewind", agent, { id })),
    record: download,
    clear: (agent) => confirm("Clear", agent, "Its messages stay as a branch.", () => change("clear", agent)),
    delete(agent) {
      const warning = "This stops the agent, and erases its messages, branches and decisions for good.";
      confirm("Delete", agent, warning, () => change("delete", agent, {}, onDelete));
    },
  };
  for (const button of buttons) {
    button.addEventListener("click", () => {
      showProblem(null);
      Promise.resolve(actions[button.id](shown)).catch(showProblem);
    });
  }
  onSubmit(byId("search"), () => search(shown, fieldById("query").value, reveal).catch(showProblem));
}

/**
 * @param {string} agent
 * @param {string} query
 * @param {(message: Message) => unknown} reveal
 */
async function search(agent, query, reveal) {
  /** @type {{messages: Message[]}} */
  const { messages } = await get("search", { agent, query, limit: "20" });
  if (agent !== shown) return;
  const rows = messages.map((message) => {
    const label = [facts(message.role, moment(message.timestamp ?? 0)), excerpt(contentText(message.content), query)];
    return choice("row", () => reveal(message), ...label);
  });
  showSheet(`Messages that match ${query}`, ...orEmpty(rows, "No message matches."));
}

/**
 * The part of a text that has the first of the query's words.
 * @param {string} text
 * @param {string} query
 */
function excerpt(text, query) {
  const places = query.toLowerCase().split(/\s+/).filter(Boolean).map((word) => text.toLowerCase().indexOf(word));
  const start = Math.max(0, (places.find((place) => place >= 0) ?? 0) - EXCERPT_CHARS / 3);
  return (start ? "…" : "") + text.slice(start, start + EXCERPT_CHARS);
}

/**
 * @param {string} agent
 * @param {(id: string) => unknown} rewind
 */
async function chooseBranch(agent, rewind) {
  /** @type {{branches: Branch[]}} */
  const { branches } = await get("branches", { agent });
  const rows = branches.toReversed().map(({ id, message_count: count, timestamp, preview, current }) => {
    const row = choice("row", () => current || rewind(id), facts(`${count} messages`, moment(timestamp), current && "current"), preview);
    row.ariaCurrent = String(current);
    return row;
  });
  showSheet(`Branches of ${agent}`, ...orEmpty(rows, "No branches yet."));
}

/** @param {string} agent */
async function download(agent) {
  const href = URL.createObjectURL(new Blob([(await get("record", { agent })).recording]));
  html("a", { href, download: `${agent.replace(/[^\p{L}\p{N}-]+/gu, "_")}.jsonl` }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {string} verb
 * @param {string} agent
 * @param {string} warning
 * @param {() => unknown} act
 */
const confirm = (verb, agent, warning, act) =>
  showSheet(`${verb} ${agent}?`, html("p", {}, warning), choice("danger", act, `${verb} conversation`));

/** @param {(string | false)[]} items */
const facts = (...items) => html("span", { class: "hint" }, items.filter(Boolean).join("  ·  "));

/**
 * @param {Node[]} rows
 * @param {string} text
 */
const orEmpty = (rows, text) => (rows.length ? rows : [html("p", { class: "empty" }, text)]);
