// Places a graph's nodes in rows, so that edges run downwards unless they close a loop.

export const START = "__start__";
export const END = "__end__";
export const NODE_HEIGHT = 28;
const ROW_HEIGHT = 54;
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
 */
export function layout(graph, widthOf) {
  const names = [START, ...graph.nodes.map((node) => node.name), END];
  const links = linksOf(graph, names);
  const ranks = rank(names, links);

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
    const [from, to] = [ranks[edge.source], ranks[edge.target]];
    const step = Math.sign(to - from);
    const through = [/** @type {Box} */ (boxes.get(edge.source))];
    for (let row = from + step; row !== to; row += step) through.push(place(row, undefined));
    through.push(/** @type {Box} */ (boxes.get(edge.target)));
    if (step > 0) through.slice(1).forEach((box, index) => box.above.push(through[index]));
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
 * Each node's row: its longest way from START that closes no loop. END is below all.
 * @param {string[]} names
 * @param {Link[]} links
 */
function rank(names, links) {
  const leaving = Map.groupBy(links, (link) => link.source);
  const targets = (/** @type {string} */ name) => (leaving.get(name) ?? []).map((link) => link.target);
  const seen = new Set([END]);
  /** @type {string[]} */
  const finished = [];
  const visit = (/** @type {string} */ name) => {
    if (seen.has(name)) return;
    seen.add(name);
    targets(name).forEach(visit);
    finished.push(name);
  };
  names.forEach(visit);

  /** @type {Record<string, number>} */
  const ranks = Object.fromEntries(names.map((name) => [name, name === START ? 0 : 1]));
  const passed = new Set();
  for (const name of finished.reverse()) {
    passed.add(name);
    for (const target of [...targets(name), END]) {
      if (!passed.has(target)) ranks[target] = Math.max(ranks[target], ranks[name] + 1);
    }
  }
  return ranks;
}

/**
 * Put a row's boxes side by side, each near those that lead to it. Edges that run upwards pass on the right.
 * @param {Box[]} row
 */
function arrange(row) {
  const mean = (/** @type {Box[]} */ boxes) => boxes.reduce((sum, box) => sum + box.x, 0) / (boxes.length || 1);
  const isUpward = (/** @type {Box} */ box) => box.name === undefined && !box.above.length;
  const ordered = row.toSorted((a, b) => Number(isUpward(a)) - Number(isUpward(b)) || mean(a.above) - mean(b.above));
  const downward = ordered.filter((box) => !isUpward(box));
  const width = downward.reduce((sum, box) => sum + box.width + GAP, -GAP);
  let x = mean(downward.flatMap((box) => box.above)) - width / 2;
  for (const box of ordered) {
    box.x = x + box.width / 2;
    x += box.width + GAP;
  }
}
