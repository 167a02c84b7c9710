// Keeps the chat, timeline and graph in step with one agent.

import { ApiError, follow, get, post } from "./core/api.js";
import { coalesced, oncePerFrame } from "./core/pacing.js";
import { Transcript } from "./core/transcript.js";
import { showChat } from "./views/chat.js";
import { showAgent, showProblem } from "./views/composer.js";
import { showGraph } from "./views/graph.js";
import { showTimeline } from "./views/timeline.js";

const TICK_MS = 1000;
const PIECES = new Set(["chunk", "thinking", "tool_update", "child"]);

export class Watch {
  #stop = new AbortController();
  #transcript = new Transcript();
  #state = "";
  /** The turn of the last event, and the turns that have ended since the history was last asked for. */
  #turn = "";
  /** @type {string[]} */
  #ended = [];
  /** Undefined until it is known. @type {Graph | null | undefined} */
  #graph;
  #timer = setInterval(() => this.#state === "thinking" && !document.hidden && this.#loadTimeline(), TICK_MS);

  #draw = oncePerFrame(() => {
    if (this.#stop.signal.aborted) return;
    showAgent(this.name, this.#state);
    showChat(this.#transcript.entries(this.#state === "paused"));
  });

  #loadHistory = this.#loader(async () => {
    const ended = [...this.#ended];
    this.#transcript.setHistory((await this.#get("history")).messages, ended);
    this.#ended.splice(0, ended.length);
    this.#draw();
  });

  #loadTimeline = this.#loader(async () => {
    const { timeline } = await this.#get("timeline");
    if (this.#graph === undefined) this.#graph = (await this.#get("graph")).graph;
    showTimeline(timeline);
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
    showAgent(name, "");
    showChat([]);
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

  /**
   * @param {string} route `send` or `steer`
   * @param {string} message
   */
  async say(route, message) {
    const { turn } = await post(route, this.name, { message });
    this.#transcript.add({ id: turn, role: "user", content: message });
    this.#loadHistory();
  }

  async cancel() {
    await post("cancel", this.name, {});
  }

  /** @param {AgentEvent} event */
  #receive(event) {
    if (event.type === "attached" || event.type === "gap") return void this.#restart(event);
    if (event.agent !== this.name) return;
    this.#transcript.apply(event);
    if (event.type === "status") this.#state = event.state;
    const stopped = event.type === "failed" || event.type === "done";
    if (stopped && event.reply?.status !== "paused") this.#ended.push(event.turn);
    // No event carries a turn's input, and the history has it only once the turn is at work.
    const began = event.type !== "status" && event.turn !== this.#turn;
    if (began) this.#turn = event.turn;
    if (began || stopped || event.type === "status") this.#loadHistory();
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

  /** @param {string} route */
  #get(route) {
    return get(route, { agent: this.name }, this.#stop.signal);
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
