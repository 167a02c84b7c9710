// The server's event streams.
//
// A browser has six connections to an HTTP/1.1 server, for all its tabs. So only the tab that was used last keeps its
// streams open. Other visible tabs attach for a moment each second, and hidden ones wait. None misses an event, since
// each attaches after the last that it had.

import { request } from "./api.js";
import { parse } from "./format.js";
import { sleep } from "./pacing.js";

const RECONNECT_MS = 1000;
const VISIT_MS = 150;

const tabs = new BroadcastChannel("greenroom streams");
/** Aborted while another tab has the streams. */
let lead = new AbortController();

function takeLead() {
  if (document.hidden) return lead.abort();
  if (lead.signal.aborted) lead = new AbortController();
  tabs.postMessage(null);
}

tabs.addEventListener("message", () => lead.abort());
for (const type of ["focus", "pointerdown", "keydown", "visibilitychange"]) addEventListener(type, takeLead);
takeLead();

/**
 * Pass on one agent's events, or every agent's, and reattach whenever the stream ends.
 * EventSource would do this, but cannot send a token. An `attached` that follows no break becomes a `resumed`.
 * @param {string | null} agent
 * @param {{onEvent: (event: AgentEvent) => void, onBreak: (error: unknown) => void, signal?: AbortSignal}} options
 */
export async function follow(agent, { onEvent, onBreak, signal }) {
  let lastId = "";
  let isWhole = false;
  while (!signal?.aborted) {
    while (document.hidden) {
      isWhole = false;
      await new Promise((shown) => addEventListener("visibilitychange", shown, { once: true }));
    }
    const visit = lead.signal.aborted ? new AbortController() : null;
    const stop = AbortSignal.any([(visit ?? lead).signal, ...(signal ? [signal] : [])]);
    try {
      const headers = new Headers(lastId ? { "Last-Event-ID": lastId } : {});
      const response = await request("events", { agent }, { headers, signal: stop });
      if (visit) setTimeout(() => visit.abort(), VISIT_MS);
      for await (const { id, data } of frames(response)) {
        stop.throwIfAborted();
        lastId = id ?? lastId;
        if (!data) continue;
        const event = parse(data);
        onEvent(isWhole && event.type === "attached" ? { ...event, type: "resumed" } : event);
        isWhole = true;
      }
      throw new Error("The server ended the stream.");
    } catch (error) {
      isWhole &&= stop.aborted;
      if (!stop.aborted) onBreak(error);
    }
    if (visit || !stop.aborted) await sleep(RECONNECT_MS);
  }
}

/**
 * The fields of each server-sent event. This server writes each field on one line.
 * @param {Response} response
 */
async function* frames(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  /** @type {Record<string, string | undefined>} */
  let fields = {};
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const colon = line.indexOf(":");
      if (line) fields[line.slice(0, colon)] = line.slice(colon + 1).trim();
      else {
        yield fields;
        fields = {};
      }
    }
  }
}
