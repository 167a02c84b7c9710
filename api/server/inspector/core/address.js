// The address's fragment, which brings the token and names the selected agent.

const TOKEN_KEY = `greenroom token ${location.pathname}`;

/** The token lasts as long as the tab, so that a reload works. */
export const token = () => sessionStorage.getItem(TOKEN_KEY);

/** @param {string} value */
export const keepToken = (value) => sessionStorage.setItem(TOKEN_KEY, value);

/**
 * Take any token out of the address bar.
 * @returns {{agent: string | null, hadToken: boolean}}
 */
export function readAddress() {
  // A token may hold "+", which in a query would stand for a space.
  const fields = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const [agent, given] = [fields.get("agent"), fields.get("token")];
  if (given) keepToken(given);
  history.replaceState(null, "", addressOf(agent));
  return { agent, hadToken: Boolean(given) };
}

/**
 * @param {string} agent
 * @param {boolean} isChosen whether the user chose it, so that Back should undo it
 */
export function writeAddress(agent, isChosen) {
  history[isChosen ? "pushState" : "replaceState"](null, "", addressOf(agent));
}

/** @param {string | null} agent */
const addressOf = (agent) => location.pathname + location.search + (agent ? `#agent=${encodeURIComponent(agent)}` : "");
