// A conversation as the chat shows it: the stored history, and on top of it what events have said since.

import { contentText, json, textOrJson } from "./format.js";

export class Transcript {
  /** @type {Message[]} */
  #history = [];
  /** Messages that the history may not have yet. @type {Map<string, Message>} */
  #recent = new Map();
  /** Tool calls by the id of their events, which is also that of their result. @type {Map<string, CallEntry>} */
  #calls = new Map();
  /** @type {TextEntry | null} */
  #failure = null;

  /**
   * @param {Message[]} messages
   * @param {string[]} ended turns that had ended before the messages were asked for
   */
  setHistory(messages, ended) {
    this.#history = messages;
    const stored = new Set(messages.map((message) => message.id));
    for (const live of [this.#recent, this.#calls]) {
      for (const id of live.keys()) if (stored.has(id) || ended.includes(id.split(".")[0])) live.delete(id);
    }
  }

  /** @param {Message} message */
  add(message) {
    this.#recent.set(message.id, message);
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
        return this.add(draft);
      }
      case "retry":
        return void this.#recent.delete(event.id);
      case "message":
        return this.add(event.message);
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
      case "status":
        if (event.state === "thinking") this.#failure = null;
        return;
      case "failed":
        this.#failure = { id: `${event.turn} failure`, kind: "failure", text: `${event.error}: ${event.message}` };
        return;
      case "done":
        if (event.reply.stop) {
          const text = `The reply is not whole: the model stopped with "${event.reply.stop}".`;
          this.#failure = { id: `${event.turn} failure`, kind: "failure", text };
        }
        return;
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
    const messages = new Map([...this.#history, ...this.#recent.values()].map((message) => [message.id, message]));
    // A draft can be older than the history, when the stream replays the running turn.
    for (const message of this.#history) messages.set(message.id, message);
    const results = new Map([...messages.values()].map((message) => [message.tool_call_id, message]));
    const unplaced = [...this.#calls.values()].filter((call) => !messages.has(call.id));

    /** @type {Entry[]} */
    const entries = [];
    for (const message of messages.values()) {
      if (message.role === "tool") continue;
      entries.push(...textEntries(message));
      for (const call of message.tool_calls ?? []) {
        const result = results.get(call.id);
        const { status, text } = result
          ? { status: result.is_error ? "failed" : "done", text: contentText(result.content) }
          : (takeMatch(unplaced, call) ?? { status: "running", text: "" });
        entries.push({ ...call, id: `call ${call.id}`, kind: "call", status, text });
      }
    }
    entries.push(...unplaced, ...(this.#failure ? [this.#failure] : []));
    return entries.map((entry) =>
      paused && entry.kind === "call" && entry.status === "running" ? { ...entry, status: "paused" } : entry,
    );
  }
}

/**
 * @param {Message} message
 * @returns {TextEntry[]}
 */
function textEntries({ id, role, content, thinking, member, streaming }) {
  const text = contentText(content);
  /** @type {TextEntry[]} */
  const both = [
    { id: `${id} thinking`, kind: "thinking", text: thinking ?? "", streaming: streaming && !text },
    { id, kind: role === "user" || role === "assistant" ? role : "system", text, member, streaming },
  ];
  return both.filter((entry) => entry.text);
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
