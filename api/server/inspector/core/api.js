// Calls to the server. Addresses are relative, since the app may be mounted under a prefix.

import { token } from "./address.js";
import { parse } from "./format.js";

const RECONNECT_MS = 1000;

/** @typedef {Record<string, string | null>} Query */

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {RequestInit} init
 */
async function request(route, query, init) {
  const url = new URL(`api/${route}`, location.href);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const headers = new Headers(init.headers);
  if (token()) headers.set("Authorization", `Bearer ${token()}`);
  const response = await fetch(url, { ...init, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} route
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export async function get(route, query = {}, signal) {
  return parse(await (await request(route, query, { signal })).text());
}

/**
 * @param {string} route
 * @param {string} agent
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
export async function post(route, agent, body, signal) {
  const init = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  return parse(await (await request(route, { agent }, init)).text());
}

/**
 * Pass on one agent's events, or every agent's, and reattach whenever the stream breaks.
 * EventSource would do this, but cannot send a token.
 * @param {string | null} agent
 * @param {{onEvent: (event: AgentEvent) => void, onBreak: (error: unknown) => void, signal?: AbortSignal}} options
 */
export async function follow(agent, { onEvent, onBreak, signal }) {
  let lastId = "";
  while (!signal?.aborted) {
    // A browser has few connections to one server, so a tab that is out of sight gives its own up.
    const hidden = new AbortController();
    const onHide = () => hidden.abort();
    while (document.hidden) await new Promise((shown) => addEventListener("visibilitychange", shown, { once: true }));
    addEventListener("visibilitychange", onHide);
    const stop = AbortSignal.any(signal ? [signal, hidden.signal] : [hidden.signal]);
    try {
      const headers = new Headers(lastId ? { "Last-Event-ID": lastId } : {});
      for await (const { id, data } of frames(await request("events", { agent }, { headers, signal: stop }))) {
        stop.throwIfAborted();
        lastId = id ?? lastId;
        if (data) onEvent(parse(data));
      }
      onBreak(null);
    } catch (error) {
      if (!stop.aborted) onBreak(error);
    }
    removeEventListener("visibilitychange", onHide);
    if (!stop.aborted) await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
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
