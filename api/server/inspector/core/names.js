// Agents' names: `kind/key` for one of a kind, and `parent/~role.id` for a sub-agent.

const CHILD = "/~";

/** @param {string} part */
const escape = (part) => part.replace(/[%/~]/g, (found) => `%${found.charCodeAt(0).toString(16).toUpperCase()}`);

/** @param {string} part */
const unescape = (part) => part.replace(/%(25|2F|7E)/g, decodeURIComponent);

/**
 * @param {string} kind
 * @param {string} key
 */
export const nameInKind = (kind, key) => `${escape(kind)}/${escape(key)}`;

/** @param {string} name */
export const isChild = (name) => name.includes(CHILD);

/**
 * The way down the tree to an agent. A kind's id starts with a character that no agent's name can have.
 * @param {string} name
 * @returns {{id: string, label: string}[]}
 */
export function pathTo(name) {
  const [root, ...children] = name.split(CHILD);
  const [, kind, key] = /^([^/]+)\/([^/]+)$/.exec(root) ?? [];
  const path = kind ? [{ id: `\ud800${kind}`, label: unescape(kind) }] : [];
  path.push({ id: root, label: kind ? unescape(key) : root });
  for (const child of children) {
    path.push({ id: path[path.length - 1].id + CHILD + child, label: unescape(child.replace(/\.\w+$/, "")) });
  }
  return path;
}
