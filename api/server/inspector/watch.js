// Keeps the chat, timeline and graph in step with one agent.

import { ApiError, get, grants } from "./core/api.js";
import { follow } from "./core/events.js";
import { coalesced, oncePerFrame } from "./core/pacing.js";
import { Transcript } from "./core/transcript.js";
import { showChat } from "./views/chat.js";
import { showAgent, showProblem } from "./views/composer.js";
import { showGraph } from "./views/graph.js";
import { showTimeline } from "./views/timeline.js";

const TICK_MS = 1000;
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
  #lastDecided = 0;
  /** Undefined until it is known. @type {Graph | null | undefined} */
  #graph;
  #timer = setInterval(() => this.#state === "thinking" && !document.hidden && this.#loadTimeline(), TICK_MS);

  #draw = oncePerFrame(() => {
    if (this.#stop.signal.aborted) return;
    showAgent(this.name, this.#state, this.#openTurn);
    showChat(this.#transcript.entries(this.#state === "paused"));
  });

  #loadHistory = this.#loader(async () => {
    const ended = [...this.#ended];
    /** @type {HistoryPart} */
    const part = await this.#get("history", { after: this.#settled });
    const [turn, settled] = [part.turn ?? "", part.settled ?? ""];
    // Another process may have done this, with no event here.
    if (turn !== this.#openTurn || settled !== this.#settled) this.#loadTimeline();
    [this.#openTurn, this.#settled] = [turn, settled];
    this.#transcript.addHistory(part, ended);
    this.#ended.splice(0, ended.length);
    this.#draw();
    this.#loadDecisions();
  });

  #loadDecisions = this.#loader(async () => {
    if (!(await grants()).includes("inspect")) return;
    /** @type {{decisions: Settled[]}} */
    const { decisions } = await this.#get("decisions", { since: String(this.#lastDecided - SKEW_SECONDS) });
    this.#lastDecided = decisions.at(-1)?.decision.timestamp ?? this.#lastDecided;
    this.#transcript.addDecisions(decisions);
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
    showAgent(name, "", "");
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

  /** Catch up with what no event tells of, such as a message that waits for its turn. */
  refresh() {
    this.#loadHistory();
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
