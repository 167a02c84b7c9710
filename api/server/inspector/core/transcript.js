// A conversation as the chat shows it: the stored history, and on top of it what events have said since.

import { attachmentsOf, contentText, json, textOrJson } from "./format.js";

const STOPS = {
  length: "This reply is cut short: the model reached its limit on length.",
  refusal: "This reply is not whole: the model refused to go on.",
};

export class Transcript {
  /** @type {Message[]} */
  #history = [];
  /** @type {Message[]} */
  #waiting = [];
  #hasOpenTurn = false;
  /** By turn. @type {Map<string, Ending>} */
  #endings = new Map();
  /** By question. @type {Map<string, Settled>} */
  #decisions = new Map();
  /** Messages that the history may not have yet. @type {Map<string, Message>} */
  #recent = new Map();
  /** Tool calls by the id of their events, which is also that of their result. @type {Map<string, CallEntry>} */
  #calls = new Map();

  /**
   * @param {HistoryPart} part
   * @param {string[]} ended turns that had ended before it was asked for
   */
  addHistory({ messages, after, turn, waiting, endings }, ended) {
    const kept = this.#history.findLastIndex((message) => message.id === after) + 1;
    // A hidden system message can be the one that the part follows.
    const known = new Set(messages.map((message) => message.id));
    const before = kept ? this.#history.slice(0, kept) : this.#history.filter(({ id }) => after && !known.has(id));
    if (!after && this.#history.length) this.#endings.clear();
    this.#hasOpenTurn = Boolean(turn);
    this.#history = [...before, ...messages];
    this.#waiting = waiting;
    for (const ending of endings) this.#endings.set(ending.turn, ending);
    const stored = new Set(this.#history.map((message) => message.id));
    for (const live of [this.#recent, this.#calls]) {
      for (const id of live.keys()) if (stored.has(id) || ended.includes(id.split(".")[0])) live.delete(id);
    }
  }

  /** @param {HistoryPart} page the one before the first message here */
  addEarlier({ messages, endings }) {
    this.#history = [...messages, ...this.#history];
    // A turn that spans two pages ends in the later one.
    for (const ending of endings) if (!this.#endings.has(ending.turn)) this.#endings.set(ending.turn, ending);
  }

  /** @param {Settled[]} decisions */
  addDecisions(decisions) {
    for (const settled of decisions) this.#decisions.set(settled.question.id, settled);
  }

  /** @param {AgentEvent} event */
  apply(event) {
    const call = this.#calls.get(event.id);
    switch (event.type) {
      case "chunk":
      case "thinking": {
        /** @type {Message} */
        const draft = this.#recent.get(event.id) ?? { id: event.id, role: "assistant", content: "", streaming: true };
        if (event.type === "chunk") draft.content += event.delta;
        else draft.thinking = (draft.thinking ?? "") + event.delta;
        return void this.#recent.set(draft.id, draft);
      }
      case "retry":
        return void this.#recent.delete(event.id);
      case "message":
        return void this.#recent.set(event.message.id, event.message);
      case "tool_start": {
        const { id, name } = event;
        this.#calls.set(id, { id, kind: "call", name, arguments: event.arguments, status: "running", text: "" });
        return;
      }
      case "tool_update":
        if (call) call.text = textOrJson(event.update);
        return;
      case "child":
        if (call && event.event.type === "chunk") call.text += event.event.delta;
        if (call && event.event.type === "retry") call.text = "";
        return;
      case "tool_end":
        if (call) Object.assign(call, { status: event.is_error ? "failed" : "done", text: event.content });
        return;
      case "failed": {
        // The history will tell of it too, unless it was the store that failed.
        const { turn, error, message } = event;
        if (this.#endings.has(turn)) return;
        return void this.#endings.set(turn, { turn, status: "failed", timestamp: Date.now() / 1000, error, message });
      }
      case "gap":
        this.#recent.clear();
        this.#calls.clear();
    }
  }

  /**
   * @param {boolean} paused whether the agent waits for a person
   * @returns {Entry[]}
   */
  entries(paused) {
    const messages = new Map(this.#history.map((message) => [message.id, message]));
    // A draft can be older than the history, when the stream replays the running turn.
    for (const [id, message] of this.#recent) if (!messages.has(id)) messages.set(id, message);
    const results = new Map([...messages.values()].map((message) => [message.tool_call_id, message]));
    const unplaced = [...this.#calls.values()].filter((call) => !messages.has(call.id));
    const endings = Map.groupBy(this.#endings.values(), (ending) => ending.after ?? null);
    const timed = this.#timedEntries(endings.get(null) ?? []);

    /** @type {Entry[]} */
    const entries = [];
    for (const message of messages.values()) {
      while (timed.length && timed[0].time < (message.timestamp ?? Infinity)) entries.push(timed.splice(0, 1)[0].entry);
      if (message.role !== "tool") entries.push(...textEntries(message));
      for (const call of message.tool_calls ?? []) {
        const result = results.get(call.id);
        const { status, text, attachments } = result ? outcomeOf(result) : (takeMatch(unplaced, call) ?? RUNNING);
        entries.push({ ...call, id: `call ${call.id}`, kind: "call", status, text, attachments });
      }
      entries.push(...(endings.get(message.id) ?? []).map(endingEntry));
    }
    entries.push(...unplaced, ...timed.map(({ entry }) => entry));
    for (const message of this.#waiting) if (!messages.has(message.id)) entries.push(...textEntries(message, true));
    return entries.map((entry) =>
      paused && entry.kind === "call" && entry.status === "running" ? { ...entry, status: "paused" } : entry,
    );
  }

  /**
   * What belongs to no message, and so goes by its time.
   * @param {Ending[]} endings
   * @returns {{time: number, entry: Entry}[]}
   */
  #timedEntries(endings) {
    const began = this.#history[0]?.timestamp ?? (endings.length || this.#hasOpenTurn ? 0 : Infinity);
    const decisions = [...this.#decisions].map(([id, settled]) => ({
      time: settled.question.timestamp + 0.001, // Messages' times are rounded to the millisecond.
      entry: /** @type {DecisionEntry} */ ({ id: `decision ${id}`, kind: "decision", ...settled }),
    }));
    // Decisions from before the first message are those of a history that has been cleared.
    return [
      ...decisions.filter(({ time }) => time >= began),
      ...endings.map((ending) => ({ time: ending.timestamp, entry: endingEntry(ending) })),
    ].sort((a, b) => a.time - b.time);
  }
}

const RUNNING = { status: "running", text: "", attachments: undefined };

/** @param {Message} result */
const outcomeOf = ({ is_error: isError, content }) => ({
  status: isError ? "failed" : "done",
  text: contentText(content),
  attachments: attachmentsOf(content),
});

/**
 * @param {Message} message
 * @returns {TextEntry[]}
 */
function textEntries({ id, role, content, thinking, member, streaming, stop, cancelled, excluded }, waiting = false) {
  const [text, attachments] = [contentText(content), attachmentsOf(content)];
  const marks = [
    waiting && "Waiting for its turn.",
    stop && STOPS[stop],
    cancelled && "This reply was stopped before its end.",
    excluded && "Excluded: the model is no longer sent this.",
  ];
  const mark = marks.filter(Boolean).join(" ");
  const kind = role === "user" || role === "assistant" ? role : "system";
  /** @type {TextEntry[]} */
  const both = [
    { id: `${id} thinking`, kind: "thinking", text: thinking ?? "", streaming: streaming && !text },
    { id, kind, text, attachments, member, streaming, mark },
  ];
  return both.filter((entry) => entry.text || entry.mark || entry.attachments?.length);
}

/**
 * @param {Ending} ending
 * @returns {TextEntry}
 */
function endingEntry({ turn, status, error, message, output }) {
  const id = `${turn} ending`;
  if (status === "done") return { id, kind: "result", member: "Result", text: textOrJson(output) };
  if (status === "failed") return { id, kind: "failure", text: `The turn failed. ${error}: ${message}` };
  return { id, kind: "notice", text: "The turn was cancelled." };
}

/**
 * Events do not carry the model's id for a call, so a running call is known by its name and arguments.
 * @param {CallEntry[]} running
 * @param {{name: string, arguments: unknown}} call
 */
function takeMatch(running, call) {
  const index = running.findIndex((each) => each.name === call.name && json(each.arguments) === json(call.arguments));
  return index < 0 ? null : running.splice(index, 1)[0];
}
