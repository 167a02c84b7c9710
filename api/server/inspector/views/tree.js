// The agents, under their kinds and parents, with their states. Those that had a turn last come first.

import { get } from "../core/api.js";
import { byId, fieldById, html, list, onSubmit, setState, setText } from "../core/dom.js";
import { contentText } from "../core/format.js";
import { isChild, nameInKind, pathTo, rootOf } from "../core/names.js";
import { coalesced, oncePerFrame } from "../core/pacing.js";

const PAGE = 200;
const TASKS_AT_ONCE = 10;
const MAX_TASK_CHARS = 200;

/** @typedef {{id: string, label: string, level: number, state?: string}} Row A row with no state is a heading. */

export class Tree {
  /** @type {Map<string, string>} */
  #states = new Map();
  /** States that events have given since the list was asked for, which may be newer than its own. */
  #announced = new Map();
  /** Sub-agents that wait for an answer, or whose own sub-agents do. @type {Set<string>} */
  #asking = new Set();
  /** What each sub-agent was asked to do. @type {Map<string, string>} */
  #tasks = new Map();
  #pages = 1;
  #selected = "";
  #onSelect;
  #onFirst;
  #showRows = list(byId("tree"), (/** @type {Row} */ row) => this.#rowView(row));
  #draw = oncePerFrame(() => this.#showRows(this.#rows()));

  /**
   * @param {object} page
   * @param {(name: string) => void} page.select
   * @param {(name: string) => void} page.open starts a new conversation
   * @param {(name: string) => void} page.suggest gets the first agent, if none is selected
   * @param {(error: unknown) => void} page.onError
   */
  constructor({ select, open, suggest, onError }) {
    this.#onSelect = select;
    this.#onFirst = suggest;
    this.refresh = coalesced(() => this.#load(), onError);
    byId("tree").addEventListener("keydown", moveFocus);
    byId("filter").addEventListener("input", () => this.#showPages(1));
    byId("more-agents").addEventListener("click", () => this.#showPages(this.#pages + 1));
    onSubmit(byId("new-agent"), () => {
      open(nameInKind(fieldById("new-kind").value, fieldById("new-key").value));
      fieldById("new-key").value = "";
    });
  }

  /** @param {string} name */
  mark(name) {
    this.#selected = name;
    this.#draw();
  }

  /**
   * @param {string} name
   * @param {string} state
   */
  setState(name, state) {
    this.#announced.set(name, state);
    if (!this.#states.has(name)) return void this.refresh();
    this.#states.set(name, state);
    this.#draw();
  }

  /** @param {Question[]} questions */
  setQuestions(questions) {
    this.#asking = new Set(questions.flatMap(({ asker }) => pathTo(asker).map(({ id }) => id)).filter(isChild));
    this.#draw();
  }

  async loadKinds() {
    const { kinds } = /** @type {{kinds: string[]}} */ (await get("kinds"));
    byId("new-kind").replaceChildren(...kinds.map((kind) => html("option", { value: kind }, kind)));
    byId("new-agent").hidden = !kinds.length;
  }

  /** @param {number} pages */
  #showPages(pages) {
    this.#pages = pages;
    this.refresh();
  }

  async #load() {
    const contains = fieldById("filter").value.trim();
    /** @type {AgentRow[]} */
    const agents = [];
    /** @type {string | null} */
    let after = "";
    this.#announced.clear();
    for (let page = 0; page < this.#pages && after !== null; page++) {
      const found = await get("agents", { contains, after, limit: String(PAGE) });
      agents.push(...found.agents);
      after = /** @type {string | null} */ (found.next);
    }
    /** @type {AgentRow[]} */
    const recent = (await get("recent", { contains, limit: String(PAGE) })).agents;
    const states = new Map([...recent, ...agents].map(({ name, state }) => [name, this.#announced.get(name) ?? state]));
    // Rows keep their places while the user is choosing among them.
    const kept = byId("tree").matches(":hover, :has(:focus-visible)") ? this.#states : [];
    this.#states = new Map([...[...kept].filter(([name]) => states.has(name)), ...states]);
    byId("more-agents").hidden = after === null;
    byId("no-agents").hidden = agents.length > 0;
    if (!this.#selected && agents.length) this.#onFirst((recent.find(({ name }) => !isChild(name)) ?? agents[0]).name);
    this.#draw();
    await this.#loadTasks();
  }

  async #loadTasks() {
    const states = this.#shownStates();
    for (const name of this.#tasks.keys()) if (!states.has(name)) this.#tasks.delete(name);
    const unknown = [...states.keys()].filter((name) => isChild(name) && !this.#tasks.has(name));
    for (const agent of unknown.slice(0, TASKS_AT_ONCE)) {
      // A sub-agent is erased when its work is done, which may be at any moment.
      /** @type {HistoryPart | null} */
      const found = await get("history", { agent }).catch(() => null);
      const task = found?.messages.findLast((message) => message.role === "user");
      if (task) this.#tasks.set(agent, contentText(task.content).slice(0, MAX_TASK_CHARS));
      this.#draw();
    }
  }

  /** A sub-agent has no actor while it waits, so the server lists it as idle, or not at all. */
  #shownStates() {
    const states = new Map(this.#states);
    for (const name of this.#asking) {
      const isListed = states.has(name) || states.has(rootOf(name));
      if (isListed && (states.get(name) ?? "idle") === "idle") states.set(name, "paused");
    }
    return states;
  }

  /** Depth first, since in the order of names "a-b" would come between "a" and its sub-agents. */
  #rows() {
    /** @typedef {Map<string, {label: string, below: Branches}>} Branches */
    /** @type {Branches} */
    const top = new Map();
    const states = this.#shownStates();
    for (const name of states.keys()) {
      let branches = top;
      for (const { id, label } of pathTo(name)) {
        const branch = branches.get(id) ?? { label, below: new Map() };
        branches.set(id, branch);
        branches = branch.below;
      }
    }
    /** @type {(branches: Branches, level: number) => Row[]} */
    const flatten = (branches, level) =>
      [...branches].flatMap(([id, { label, below }]) => [
        { id, label, level, state: states.get(id) },
        ...flatten(below, level + 1),
      ]);
    return flatten(top, 1);
  }

  /**
   * @param {Row} row
   * @returns {View<Row>}
   */
  #rowView({ id, label, level }) {
    const [name, state] = [html("span", { class: "name" }), html("span", { class: "state" })];
    const task = html("span", { class: "brief" });
    const element = html("button", { role: "treeitem", "aria-level": level, title: label }, name, state, task);
    setText(name, label);
    element.style.setProperty("--depth", String(level - 1));
    element.addEventListener("click", () => this.#onSelect(id));
    return {
      element,
      update: (row) => {
        setState(state, row.state ?? "");
        setText(task, this.#tasks.get(id) ?? "");
        element.disabled = row.state === undefined;
        element.ariaSelected = String(id === this.#selected);
        // The tree is one stop for Tab, and the arrow keys move within it.
        const stop = this.#states.has(this.#selected) ? this.#selected : this.#states.keys().next().value;
        element.tabIndex = id === stop ? 0 : -1;
      },
    };
  }
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const rows = [...byId("tree").querySelectorAll("button")].filter((row) => !row.disabled);
  const at = rows.findIndex((row) => row === event.target);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  rows[to]?.focus();
}
