// Keeps the chat, tasks, timeline and graph in step with one agent.

import { ApiError, get, grants, post } from "./core/api.js";
import { follow } from "./core/events.js";
import { textOrJson } from "./core/format.js";
import { coalesced, oncePerFrame } from "./core/pacing.js";
import { Transcript } from "./core/transcript.js";
import { revealEntry, showChat } from "./views/chat.js";
import { showAgent, showProblem } from "./views/composer.js";
import { showExchange } from "./views/exchange.js";
import { showGraph } from "./views/graph.js";
import { showTasks } from "./views/tasks.js";
import { showTimeline } from "./views/timeline.js";
import { showToolbar } from "./views/toolbar.js";

const TICK_MS = 1000;
const PAGE_MESSAGES = 400;
const PROGRESS_CHARS = 80;
/** How far the clocks of the processes that store decisions may differ. */
const SKEW_SECONDS = 60;
const PIECES = new Set(["chunk", "thinking", "tool_update", "child"]);

export class Watch {
  #stop = new AbortController();
  #transcript = new Transcript();
  #state = "";
  /** The turn of the last event, and the turns that have ended since the history was last asked for. */
  #turn = "";
  /** @type {string[]} */
  #ended = [];
  /** What the history last said: the open turn, and the message up to which nothing will change. */
  #openTurn = "";
  #settled = "";
  /** The id to ask for the page before the loaded messages with, if there is one. */
  #before = "";
  #lastDecided = 0;
  /** @type {string[]} */
  #can = [];
  /** @type {Task[]} */
  #tasks = [];
  /** The end of what each running call has reported, by its id. @type {Map<string, string>} */
  #progress = new Map();
  /** Undefined until it is known. @type {Graph | null | undefined} */
  #graph;
  #timer = setInterval(() => this.#state === "thinking" && !document.hidden && this.#loadTimeline(), TICK_MS);

  #draw = oncePerFrame(() => this.#drawNow());

  #loadHistory = this.#loader(async () => {
    const ended = [...this.#ended];
    this.#can = await grants();
    /** @type {HistoryPart} */
    const part = await this.#get("history", { after: this.#settled, limit: String(PAGE_MESSAGES) });
    if (!part.after) this.#before = part.before ?? "";
    const [turn, settled] = [part.turn ?? "", part.settled ?? ""];
    // Another process may have done this, with no event here.
    if (turn !== this.#openTurn || settled !== this.#settled) this.#loadTimeline();
    [this.#openTurn, this.#settled] = [turn, settled];
    this.#transcript.addHistory(part, ended);
    this.#ended.splice(0, ended.length);
    this.#draw();
    this.#loadDecisions();
    this.#loadTasks();
  });

  #loadTasks = this.#loader(async () => {
    this.#tasks = (await this.#get("tasks")).tasks;
    const running = new Set(this.#tasks.map((task) => task.call_id));
    if (!this.#openTurn) for (const id of this.#progress.keys()) if (!running.has(id)) this.#progress.delete(id);
    this.#draw();
  });

  #loadDecisions = this.#loader(async () => {
    if (!this.#can.includes("inspect")) return;
    /** @type {{decisions: Settled[]}} */
    const { decisions } = await this.#get("decisions", { since: String(this.#lastDecided - SKEW_SECONDS) });
    this.#lastDecided = decisions.at(-1)?.decision.timestamp ?? this.#lastDecided;
    this.#transcript.addDecisions(decisions);
    this.#draw();
  });

  #loadTimeline = this.#loader(async () => {
    const canInspect = (await grants()).includes("inspect");
    const { timeline } = await this.#get("timeline");
    if (this.#graph === undefined) this.#graph = (await this.#get("graph")).graph;
    showTimeline(timeline, canInspect ? (span) => showExchange(this.name, span).catch(showProblem) : undefined);
    showGraph(this.#graph ?? null, timeline.at(-1)?.spans ?? []);
  });

  #loadState = this.#loader(async () => {
    this.#state = (await this.#get("status")).state;
    this.#draw();
  });

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    showProblem(null);
    showAgent(name, "", "");
    showToolbar(name, true, []);
    showChat([]);
    showTasks([]);
    showTimeline([]);
    showGraph(null, []);
    const onEvent = (/** @type {AgentEvent} */ event) => this.#receive(event);
    const onBreak = (/** @type {unknown} */ error) => {
      if (error instanceof ApiError && error.status === 404) this.#state = "not found";
      this.#report(error);
      this.#draw();
    };
    follow(name, { onEvent, onBreak, signal: this.#stop.signal });
  }

  close() {
    this.#stop.abort();
    clearInterval(this.#timer);
  }

  /** Catch up with what no event tells of, such as a message that waits for its turn. */
  refresh() {
    this.#loadHistory();
  }

  /** @param {Message} message */
  async reveal(message) {
    const id = message.role === "tool" ? `call ${message.tool_call_id}` : message.id;
    while (!revealEntry(id) && this.#before && (await this.#loadEarlier()));
  }

  /** Says whether it added a page. */
  async #loadEarlier() {
    const before = this.#before;
    /** @type {HistoryPart | void} */
    const page = await this.#get("history", { before, limit: String(PAGE_MESSAGES) }).catch((error) => this.#report(error));
    if (!page || before !== this.#before) return false;
    this.#before = page.before ?? "";
    this.#transcript.addEarlier(page);
    this.#drawNow();
    return true;
  }

  #drawNow() {
    if (this.#stop.signal.aborted) return;
    showAgent(this.name, this.#state, this.#openTurn);
    showToolbar(this.name, Boolean(this.#openTurn), this.#can);
    showChat(this.#transcript.entries(this.#state === "paused"), this.#before ? () => this.#loadEarlier() : undefined);
    const cancel = (/** @type {string} */ id) =>
      post("cancel_task", { agent: this.name }, { id }).then(this.#loadTasks, showProblem);
    showTasks(
      this.#tasks.map((task) => ({
        ...task,
        progress: this.#progress.get(task.call_id) ?? "",
        cancel: this.#can.includes("manage") ? () => cancel(task.id) : undefined,
      })),
    );
  }

  /** @param {AgentEvent} event */
  #noteProgress({ type, id, update, event }) {
    if (type === "tool_update") this.#progress.set(id, textOrJson(update).slice(0, PROGRESS_CHARS));
    if (type !== "child" || event.type !== "chunk") return;
    this.#progress.set(id, ((this.#progress.get(id) ?? "") + event.delta).slice(-PROGRESS_CHARS));
  }

  /** @param {AgentEvent} event */
  #receive(event) {
    if (event.type === "attached" || event.type === "gap") return void this.#restart(event);
    if (event.agent !== this.name) return;
    if (event.type === "resumed") {
      this.#state = event.state;
      return void this.#loadHistory();
    }
    this.#transcript.apply(event);
    this.#noteProgress(event);
    if (event.type === "status") this.#state = event.state;
    const stopped = event.type === "failed" || event.type === "done";
    if (stopped && event.reply?.status !== "paused") this.#ended.push(event.turn);
    // No event carries a turn's input, and the history has it only once the turn is at work.
    const began = event.type !== "status" && event.turn !== this.#turn;
    if (began) this.#turn = event.turn;
    if (began || stopped || event.type === "status" || event.type === "tool_end") this.#loadHistory();
    if (!PIECES.has(event.type)) this.#loadTimeline();
    this.#draw();
  }

  /** @param {AgentEvent} event */
  #restart(event) {
    this.#transcript.apply(event);
    if (event.type === "attached") this.#state = event.state ?? "";
    else this.#loadState();
    this.#graph = undefined;
    this.#loadHistory();
    this.#loadTimeline();
    this.#draw();
  }

  /**
   * @param {string} route
   * @param {Record<string, string>} [query]
   */
  #get(route, query) {
    return get(route, { agent: this.name, ...query }, this.#stop.signal);
  }

  /** @param {() => Promise<void>} job */
  #loader(job) {
    return coalesced(job, (error) => this.#report(error));
  }

  /**
   * The page says elsewhere that the connection or token is lost. An agent is not found before its first message.
   * @param {unknown} error
   */
  #report(error) {
    if (this.#stop.signal.aborted) return;
    if (error instanceof ApiError && error.status !== 401 && error.status !== 404) showProblem(error);
  }
}
