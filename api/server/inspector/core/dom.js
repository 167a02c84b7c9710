// Making and updating elements. Strings only ever become text nodes and attribute values.

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Node | string)[]} children
 */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Node | string)[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const fieldById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Text that has not changed is left alone, and text that has grown is added to, so that a selection in it lasts.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  const node = element.firstChild;
  if (!node && !text) return;
  if (!(node instanceof Text) || !text.startsWith(node.data)) element.textContent = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}

/**
 * Show a state as a word, which the styles give a colour.
 * @param {Element} element
 * @param {string} state
 */
export function setState(element, state) {
  element.setAttribute("data-state", state);
  setText(element, state);
}

/**
 * A function that shows a list in the container. An item keeps its element, and so its focus and what was typed in it.
 * @template {{id: string}} T
 * @param {Element} container
 * @param {(item: T) => View<T>} create
 * @returns {(items: T[]) => void}
 */
export function list(container, create) {
  /** @type {Map<string, View<T>>} */
  const views = new Map();
  return (items) => {
    const wanted = new Set(items.map((item) => item.id));
    for (const [id, view] of views) {
      if (wanted.has(id)) continue;
      view.element.remove();
      views.delete(id);
    }
    let next = container.firstElementChild;
    for (const item of items) {
      const view = views.get(item.id) ?? create(item);
      views.set(item.id, view);
      view.update(item);
      if (view.element === next) next = next.nextElementSibling;
      else container.insertBefore(view.element, next);
    }
  };
}

/**
 * @param {HTMLElement} form
 * @param {(event: SubmitEvent) => unknown} handle
 */
export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle(event);
  });
}
