// Starts the page, and joins its parts.

import { keepToken, readAddress, writeAddress } from "./core/address.js";
import { ApiError, follow } from "./core/api.js";
import { byId, fieldById, onSubmit, setState } from "./core/dom.js";
import { connectComposer, focusComposer, showProblem } from "./views/composer.js";
import { createInbox } from "./views/inbox.js";
import { Tree } from "./views/tree.js";
import { Watch } from "./watch.js";

/** No event tells of a new or deleted agent, or of another process's work. */
const POLL_MS = 5000;

const signIn = /** @type {HTMLDialogElement} */ (byId("sign-in"));
/** @type {Watch | undefined} */
let watch;

const tree = new Tree({ select, open, onError });
const refreshInbox = createInbox({ select, selected: () => watch?.name, onError });

/** @param {string} name */
function select(name) {
  if (name === watch?.name) return;
  watch?.close();
  watch = new Watch(name);
  tree.mark(name);
  writeAddress(name);
  refreshInbox();
}

/** @param {string} name */
function open(name) {
  select(name);
  focusComposer();
}

/** @param {unknown} error */
function onError(error) {
  if (!(error instanceof ApiError)) return;
  if (error.status !== 401) showProblem(error);
  else if (!signIn.open) signIn.showModal();
}

function refreshLists() {
  tree.refresh();
  refreshInbox();
}

/** @param {AgentEvent} event */
function onEvent(event) {
  if (event.type === "attached" || event.type === "gap") {
    setState(byId("connection"), "live");
    showProblem(null);
    tree.loadKinds().catch(onError);
    refreshLists();
  } else if (event.type === "status") {
    tree.setState(event.agent, event.state);
    refreshInbox();
  } else if (event.type === "done" || event.type === "failed") {
    tree.refresh(); // Its sub-agents have gone.
  }
}

function followAddress() {
  const { agent, hadToken } = readAddress();
  if (hadToken && (watch || signIn.open)) location.reload();
  else if (agent) select(agent);
}

onSubmit(byId("sign-in-form"), () => {
  keepToken(fieldById("token").value.trim());
  location.reload();
});
connectComposer({ say: async (route, text) => watch?.say(route, text), cancel: async () => watch?.cancel() });
addEventListener("hashchange", followAddress);
followAddress();
follow(null, {
  onEvent,
  onBreak(error) {
    setState(byId("connection"), "offline");
    onError(error);
  },
});
setInterval(() => document.hidden || refreshLists(), POLL_MS);
