// Calls to the server. Addresses are relative, since the app may be mounted under a prefix.

import { token } from "./address.js";
import { parse } from "./format.js";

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
export async function request(route, query, init) {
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
 * @param {Query} query
 * @param {object} body
 */
export async function post(route, query, body) {
  const init = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return parse(await (await request(route, query, init)).text());
}

/** @type {string[] | undefined} */
let can;

/** What the caller may do, besides chat, steer, cancel and read. */
export const grants = async () => (can ??= /** @type {string[]} */ ((await get("access")).can));
