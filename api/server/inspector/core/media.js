// Links, images and documents from a conversation. None is fetched, since an address can carry data out.

import { html } from "./dom.js";

const EMBEDDED_IMAGE = /^data:image\/(png|jpeg|gif|webp);/i;

/**
 * A link that opens in a tab of its own. One that would run or embed something is only its text.
 * @param {string} address
 * @param {string[]} text
 * @returns {HTMLElement}
 */
export function link(address, ...text) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return html("span", {}, ...text);
  return html("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, ...text);
}

/**
 * The image, if the address holds it, and otherwise a link to it.
 * @param {string} address
 * @param {string} description
 */
export function image(address, description) {
  if (EMBEDDED_IMAGE.test(address)) return html("img", { src: address, alt: description || "image" });
  return link(address, description ? `[image: ${description}]` : "[image]");
}

/**
 * @param {Part} part
 * @returns {HTMLElement}
 */
export function attachment({ type, url, media_type: mediaType, data, name }) {
  if (type === "image") return image(url ?? `data:${mediaType};base64,${data}`, "");
  return link(url ?? "", name ? `[${type}: ${name}]` : `[${type}]`);
}
