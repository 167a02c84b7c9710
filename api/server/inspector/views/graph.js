// An agent's graph, with each node coloured by how it stands in the latest turn.

import { byId, html, svg } from "../core/dom.js";
import { END, layout, NODE_HEIGHT, START } from "../core/layout.js";

/** @import { Box, Link } from "../core/layout.js" */

const MAX_LABEL_CHARS = 24;
const CHAR_WIDTH = 7.3;
const LOOP_REACH = 26;
const UPWARD_SHIFT = 16;

/** By path, such as `outer/inner`. @type {Map<string, SVGElement>} */
const nodes = new Map();
let drawn = "";

/**
 * @param {Graph | null} graph
 * @param {Span[]} spans
 */
export function showGraph(graph, spans) {
  if (drawn !== JSON.stringify(graph)) {
    drawn = JSON.stringify(graph);
    nodes.clear();
    byId("graph-section").hidden = !graph;
    byId("graph").replaceChildren(...(graph ? figures(graph, "") : []));
  }
  const isActive = (/** @type {string | undefined} */ status) => status === "running" || status === "paused";
  /** @type {Map<string, string>} */
  const statuses = new Map();
  for (const { kind, name, status } of spans) {
    // Of a fan-out's many runs of one node, one that has not finished counts.
    if (kind === "node" && !isActive(statuses.get(name))) statuses.set(name, status);
  }
  for (const [path, node] of nodes) {
    const status = statuses.get(path) ?? "not run";
    node.setAttribute("data-state", status);
    node.setAttribute("aria-current", isActive(status) ? "step" : "false");
    node.setAttribute("aria-label", `${path}: ${status}`);
  }
}

/**
 * A graph's drawing, then those of its subgraphs.
 * @param {Graph} graph
 * @param {string} prefix
 * @returns {HTMLElement[]}
 */
function figures(graph, prefix) {
  const free = new Set(graph.edges.filter((edge) => edge.target === null).map((edge) => edge.source));
  const labelOf = (/** @type {string} */ name) => label(name) + (free.has(name) ? " ⋯" : "");
  const { width, height, boxes, ways } = layout(graph, (name) => labelOf(name).length * CHAR_WIDTH + 28);
  const drawing = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, role: "group" }, arrowhead());
  for (const { edge, through } of ways) drawing.append(drawEdge(edge, through));
  for (const [name, box] of boxes) {
    const node = drawNode(box, labelOf(name), free.has(name) ? `${name} may lead to any node` : name);
    if (name === START || name === END) node.classList.add("terminal");
    else nodes.set(prefix + name, node);
    drawing.append(node);
  }
  const caption = prefix ? [html("figcaption", {}, prefix.slice(0, -1))] : [];
  const inner = graph.nodes.flatMap((node) => (node.graph ? figures(node.graph, `${prefix}${node.name}/`) : []));
  return [html("figure", { tabindex: 0, "aria-label": `Graph ${prefix}` }, ...caption, drawing), ...inner];
}

/** @param {string} name */
function label(name) {
  if (name === START || name === END) return name.replaceAll("_", "");
  const characters = [...name];
  return characters.length > MAX_LABEL_CHARS ? `${characters.slice(0, MAX_LABEL_CHARS - 1).join("")}…` : name;
}

function arrowhead() {
  const size = { viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse" };
  return svg("marker", { id: "arrow", orient: "auto-start-reverse", ...size }, svg("path", { d: "M0 0L8 4L0 8z" }));
}

/**
 * @param {Box} box
 * @param {string} text
 * @param {string} title
 */
function drawNode({ x, y, width }, text, title) {
  return svg(
    "g",
    { class: "node", role: "img", transform: `translate(${x} ${y})` },
    svg("title", {}, title),
    svg("rect", { x: -width / 2, y: -NODE_HEIGHT / 2, width, height: NODE_HEIGHT, rx: 8 }),
    svg("text", {}, text),
  );
}

/**
 * @param {Link} edge
 * @param {Box[]} through
 */
function drawEdge(edge, through) {
  const isUpward = through[0].name !== edge.source;
  const { path, x, y } = through.length > 1 ? between(through, isUpward ? UPWARD_SHIFT : 0) : loop(through[0]);
  const line = svg("path", { d: path, [isUpward ? "marker-start" : "marker-end"]: "url(#arrow)" });
  const group = svg("g", { class: `edge ${edge.kind}` }, line);
  if (edge.label !== null) group.append(svg("text", { x, y }, label(edge.label)));
  return group;
}

/**
 * A line from the bottom of one node to the top of another, and the place for its label.
 * @param {Box[]} through
 * @param {number} shift keeps it clear of an edge that runs the other way
 */
function between(through, shift) {
  const half = NODE_HEIGHT / 2;
  // Edges that share a node meet it a little apart, on the side that they go to.
  const port = (/** @type {Box} */ box, /** @type {Box} */ other) => {
    const reach = box.name === undefined ? 0 : box.width / 2 - 10;
    return box.x + Math.max(-reach, Math.min(reach, (other.x - box.x) / 3 + shift));
  };
  const parts = through.slice(1).map((to, index) => {
    const from = through[index];
    const [x1, y1, x2, y2] = [port(from, to), from.y + half, port(to, from), to.y - half];
    return `${index ? "L" : "M"}${x1} ${y1}v3C${x1} ${y1 + half + 3} ${x2} ${y2 - half - 3} ${x2} ${y2 - 5}v5`;
  });
  const [first, second] = through;
  const path = parts.join("");
  if (second.name === undefined) return { path, x: second.x, y: second.y };
  return { path, x: (port(first, second) + port(second, first)) / 2, y: (first.y + second.y) / 2 + (shift ? 4 : -4) };
}

/**
 * The same for an edge from a node to itself.
 * @param {Box} box
 */
function loop({ x, y, width }) {
  const side = x + width / 2;
  return { path: `M${side} ${y - 7}c${LOOP_REACH} -8 ${LOOP_REACH} 22 0 14`, x: side + LOOP_REACH / 2, y: y - 18 };
}
