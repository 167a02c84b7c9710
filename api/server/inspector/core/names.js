// Agents' names: `kind/key` for one of a kind, and `parent/~role.id` for a sub-agent.

const CHILD = "/~";
const ID_CHARS = 4;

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

/** @param {string} name */
export const rootOf = (name) => name.split(CHILD)[0];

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
    path.push({ id: path[path.length - 1].id + CHILD + child, label: childLabel(child) });
  }
  return path;
}

/**
 * Its role, and the end of its id, which tells it from others of that role.
 * @param {string} child
 */
const childLabel = (child) => unescape(child.replace(/\.(\w+)$/, (_all, id) => ` #${id.slice(-ID_CHARS)}`));

/** @param {string} name */
export function shortName(name) {
  const [root, ...children] = name.split(CHILD);
  return [root, ...children.map(childLabel)].join(" › ");
}
