// A click is aimed some time before it lands. A control that has changed since then must not take it.

/** Longer than a double click, and than the time that a person takes to notice a change. */
const HOLD_MS = 700;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/**
 * Make a button ignore clicks for a moment, because it has appeared, moved, or come to mean something else.
 * @param {Element} button
 */
export function hold(button) {
  clearTimeout(timers.get(button));
  button.ariaDisabled = "true";
  timers.set(button, setTimeout(() => (button.ariaDisabled = null), HOLD_MS));
}

/**
 * Make a change, and hold each of the container's buttons that it adds or moves.
 * @param {Element} container
 * @param {() => void} change
 */
export function holdMoved(container, change) {
  const tops = () =>
    new Map([...container.querySelectorAll("button")].map((button) => [button, button.getBoundingClientRect().top]));
  const before = tops();
  change();
  for (const [button, top] of tops()) if (Math.abs(top - (before.get(button) ?? Infinity)) > 2) hold(button);
}

addEventListener(
  "click",
  (event) => {
    // A click with no detail is the keyboard's, whose focus stays with a button that moves.
    if (!event.detail || !(event.target instanceof Element && event.target.closest("[aria-disabled=true]"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
