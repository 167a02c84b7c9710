// Markdown as elements. The libraries only split text into tokens, so nothing is ever parsed as HTML.

import MarkdownIt from "../vendor/markdown-it.js";
import Prism from "../vendor/prism.js";
import { html, list } from "./dom.js";
import { image, link } from "./media.js";

/** @import { Token } from "../vendor/markdown-it.js" */
/** @import { Tokens } from "../vendor/prism.js" */

/** Colouring is done by regular expressions, which some long texts make slow. */
const MAX_COLOURED_CHARS = 10_000;

const parser = new MarkdownIt({ html: false, linkify: true });
Prism.manual = true;

/**
 * A function that shows Markdown in the container. While the text grows, only its last block is made again.
 * @param {Element} container
 * @returns {(text: string) => void}
 */
export function markdown(container) {
  const showBlocks = list(container, (/** @type {{id: string, tokens: Token[]}} */ { tokens }) => ({
    element: fill(html("div", { class: "block", dir: "auto" }), tokens),
    update() {},
  }));
  let shown = "";
  return (text) => {
    if (text === shown) return;
    shown = text;
    const [lines, found] = [text.split(/\r\n?|\n/), { references: {} }];
    const tokens = parser.parse(text, found);
    const starts = [...tokens.keys()].filter((at) => tokens[at].level === 0 && tokens[at].nesting >= 0);
    // A link's address may be defined after the block that uses it.
    const defined = Object.keys(found.references).length;
    showBlocks(
      starts.map((start, index) => ({
        id: `${index} ${defined} ${lines.slice(...(tokens[start].map ?? [])).join("\n")}`,
        tokens: tokens.slice(start, starts[index + 1]),
      })),
    );
  };
}

/**
 * @param {HTMLElement} root
 * @param {Token[]} tokens
 */
function fill(root, tokens) {
  const open = [root];
  for (const token of tokens) {
    const parent = open[open.length - 1];
    if (token.hidden) continue;
    if (token.nesting < 0) open.pop();
    else if (token.nesting > 0) open.push(parent.appendChild(opening(token)));
    else if (token.type === "inline") fill(parent, token.children ?? []);
    else parent.append(leaf(token));
  }
  return root;
}

/** @param {Token} token */
function opening(token) {
  if (token.type === "link_open") return link(token.attrGet("href") ?? "");
  const element = document.createElement(token.tag);
  if (token.tag === "ol") element.setAttribute("start", token.attrGet("start") ?? "1");
  element.style.textAlign = token.attrGet("style")?.replace("text-align:", "") ?? "";
  return element;
}

/** @param {Token} token */
function leaf(token) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return html("pre", {}, html("code", {}, ...coloured(token.content, token.info)));
    case "code_inline":
      return html("code", {}, token.content);
    case "image":
      return image(token.attrGet("src") ?? "", token.content);
    case "hr":
      return html("hr");
    case "softbreak":
    case "hardbreak":
      return html("br");
    default:
      return token.content;
  }
}

/**
 * @param {string} code
 * @param {string} info what follows the opening fence
 */
function coloured(code, info) {
  const grammar = Prism.languages[info.trim().split(/\s/)[0].toLowerCase()];
  if (typeof grammar !== "object" || code.length > MAX_COLOURED_CHARS) return [code];
  return spans(Prism.tokenize(code, grammar));
}

/**
 * @param {Tokens} tokens
 * @returns {(Node | string)[]}
 */
function spans(tokens) {
  if (typeof tokens === "string") return [tokens];
  if (Array.isArray(tokens)) return tokens.flatMap(spans);
  return [html("span", { "data-token": tokens.type }, ...spans(tokens.content))];
}
