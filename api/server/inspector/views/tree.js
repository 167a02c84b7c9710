// The agents, under their kinds and parents, with their states.

import { get } from "../core/api.js";
import { byId, fieldById, html, list, onSubmit, setState, setText } from "../core/dom.js";
import { nameInKind, pathTo } from "../core/names.js";
import { coalesced, oncePerFrame } from "../core/pacing.js";

const PAGE = 200;

/** @typedef {{id: string, label: string, level: number, state?: string}} Row A row with no state is a heading. */

export class Tree {
  /** @type {Map<string, string>} */
  #states = new Map();
  /** States that events have given since the list was asked for, which may be newer than its own. */
  #announced = new Map();
  #pages = 1;
  #selected = "";
  #onSelect;
  #showRows = list(byId("tree"), (/** @type {Row} */ row) => this.#rowView(row));
  #draw = oncePerFrame(() => this.#showRows(this.#rows()));

  /** @param {{select: (name: string) => void, open: (name: string) => void, onError: (error: unknown) => void}} page */
  constructor({ select, open, onError }) {
    this.#onSelect = select;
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
    const prefix = fieldById("filter").value;
    /** @type {AgentRow[]} */
    const agents = [];
    /** @type {string | null} */
    let after = "";
    this.#announced.clear();
    for (let page = 0; page < this.#pages && after !== null; page++) {
      const found = await get("agents", { prefix, after, limit: String(PAGE) });
      agents.push(...found.agents);
      after = /** @type {string | null} */ (found.next);
    }
    this.#states = new Map(agents.map(({ name, state }) => [name, this.#announced.get(name) ?? state]));
    byId("more-agents").hidden = after === null;
    byId("no-agents").hidden = agents.length > 0;
    if (!this.#selected && agents.length) this.#onSelect(agents[0].name);
    this.#draw();
  }

  /** Depth first, since in the order of names "a-b" would come between "a" and its sub-agents. */
  #rows() {
    /** @typedef {Map<string, {label: string, below: Branches}>} Branches */
    /** @type {Branches} */
    const top = new Map();
    for (const name of this.#states.keys()) {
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
        { id, label, level, state: this.#states.get(id) },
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
    const element = html("button", { role: "treeitem", "aria-level": level, title: label }, name, state);
    setText(name, label);
    element.style.setProperty("--depth", String(level - 1));
    element.addEventListener("click", () => this.#onSelect(id));
    return {
      element,
      update: (row) => {
        setState(state, row.state ?? "");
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
