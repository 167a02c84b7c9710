// Places a graph's nodes in rows, so that edges run downwards unless they close a loop.

export const START = "__start__";
export const END = "__end__";
export const NODE_HEIGHT = 28;
const ROW_HEIGHT = 58;
const GAP = 22;
const MARGIN = 8;

/**
 * A node, or with no name, the place where an edge crosses a row.
 * @typedef {{name?: string, width: number, x: number, y: number, above: Box[]}} Box
 * @typedef {Edge & {target: string}} Link
 */

/**
 * @param {Graph} graph
 * @param {(name: string) => number} widthOf
 * @returns {{width: number, height: number, boxes: Map<string, Box>, ways: {edge: Link, through: Box[]}[]}}
 *   `through` runs from top to bottom, whichever way the edge points.
 */
export function layout(graph, widthOf) {
  const names = [START, ...graph.nodes.map((node) => node.name), END];
  const links = linksOf(graph, names);
  const ranks = rank(names, turnLoops(links, names));

  /** @type {Box[][]} */
  const rows = [];
  const place = (/** @type {number} */ row, /** @type {string | undefined} */ name) => {
    const y = MARGIN + NODE_HEIGHT / 2 + row * ROW_HEIGHT;
    /** @type {Box} */
    const box = { name, width: name === undefined ? GAP : widthOf(name), x: 0, y, above: [] };
    (rows[row] ??= []).push(box);
    return box;
  };
  const boxes = new Map(names.map((name) => [name, place(ranks[name], name)]));
  const ways = links.map((edge) => {
    const [top, bottom] = [edge.source, edge.target].sort((a, b) => ranks[a] - ranks[b]);
    const through = [/** @type {Box} */ (boxes.get(top))];
    for (let row = ranks[top] + 1; row < ranks[bottom]; row++) through.push(place(row, undefined));
    if (top !== bottom) through.push(/** @type {Box} */ (boxes.get(bottom)));
    through.slice(1).forEach((box, index) => box.above.push(through[index]));
    return { edge, through };
  });

  rows.forEach(arrange);
  const all = rows.flat();
  const left = all.reduce((least, box) => Math.min(least, box.x - box.width / 2), 0) - 2 * GAP;
  const right = all.reduce((most, box) => Math.max(most, box.x + box.width / 2), 0) + 2 * GAP;
  for (const box of all) box.x -= left;
  return { width: right - left, height: 2 * MARGIN + NODE_HEIGHT + (rows.length - 1) * ROW_HEIGHT, boxes, ways };
}

/**
 * An edge that may lead anywhere is drawn only to the nodes that no other edge reaches. All of them would be a tangle.
 * @param {Graph} graph
 * @param {string[]} names
 * @returns {Link[]}
 */
function linksOf({ edges }, names) {
  const reached = new Set([START, ...edges.map((edge) => edge.target)]);
  const unreached = names.filter((name) => !reached.has(name));
  return edges.flatMap((edge) => {
    const targets = edge.target === null ? unreached.filter((name) => name !== edge.source) : [edge.target];
    return targets.map((target) => ({ ...edge, target }));
  });
}

/**
 * For each node, those that must be below it. In a loop, the node that is nearer to START goes above.
 * @param {Link[]} links
 * @param {string[]} names
 */
function turnLoops(links, names) {
  const leaving = Map.groupBy(links, (link) => link.source);
  const reachedFrom = (/** @type {string} */ first) => {
    const reached = new Set([first]);
    for (const name of reached) for (const link of leaving.get(name) ?? []) reached.add(link.target);
    return reached;
  };
  const order = new Map([...new Set([...reachedFrom(START), ...names])].map((name, index) => [name, index]));
  const below = new Map(names.map((name) => [name, name === END ? [] : [END]]));
  for (const { source, target } of links) {
    const closesLoop = Number(order.get(target)) <= Number(order.get(source)) && reachedFrom(target).has(source);
    if (!closesLoop) below.get(source)?.push(target);
    else if (source !== target) below.get(target)?.push(source);
  }
  return below;
}

/**
 * Each node's row: the length of the longest way down to it.
 * @param {string[]} names
 * @param {Map<string, string[]>} below
 */
function rank(names, below) {
  /** @type {Set<string>} */
  const finished = new Set();
  const visit = (/** @type {string} */ name) => {
    if (finished.has(name)) return;
    below.get(name)?.forEach(visit);
    finished.add(name);
  };
  names.forEach(visit);

  const ranks = Object.fromEntries(names.map((name) => [name, name === START ? 0 : 1]));
  for (const name of [...finished].reverse()) {
    for (const lower of below.get(name) ?? []) ranks[lower] = Math.max(ranks[lower], ranks[name] + 1);
  }
  return ranks;
}

/**
 * Put a row's boxes side by side, each as near to those above it as its neighbours allow.
 * @param {Box[]} row
 */
function arrange(row) {
  const mean = (/** @type {number[]} */ values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);
  const wanted = (/** @type {Box} */ box) => mean(box.above.map((upper) => upper.x));
  let edge = -Infinity;
  for (const box of row.toSorted((a, b) => wanted(a) - wanted(b))) {
    box.x = Math.max(wanted(box), edge + box.width / 2);
    edge = box.x + box.width / 2 + GAP;
  }
  const drift = mean(row.map((box) => box.x - wanted(box)));
  for (const box of row) box.x -= drift;
}
