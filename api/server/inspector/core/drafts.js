// What has been typed for each conversation, and not yet accepted. It lasts as long as the tab.

/**
 * `unconfirmed` is a message that the server may or may not have. Sending it again with its key runs it once.
 * @typedef {{text: string, unconfirmed?: {text: string, key: string}}} Draft
 */

const STORAGE_KEY = `greenroom drafts ${location.pathname}`;

/** @type {Map<string, Draft>} */
const drafts = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));

addEventListener("pagehide", () => {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...drafts].filter(([, each]) => each.text || each.unconfirmed)));
});

/** @param {string} agent */
export function draftOf(agent) {
  const draft = drafts.get(agent) ?? { text: "" };
  drafts.set(agent, draft);
  return draft;
}

/** `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
export const newKey = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
