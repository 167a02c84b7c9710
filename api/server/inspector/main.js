// Starts the page, and joins its parts.

import { keepToken, readAddress, token, writeAddress } from "./core/address.js";
import { ApiError } from "./core/api.js";
import { byId, fieldById, onSubmit, setState, setText } from "./core/dom.js";
import { follow } from "./core/events.js";
import { connectComposer, focusComposer, showProblem } from "./views/composer.js";
import { createInbox } from "./views/inbox.js";
import { connectToolbar } from "./views/toolbar.js";
import { Tree } from "./views/tree.js";
import { Watch } from "./watch.js";

/** No event tells of a new or deleted agent, or of another process's work. */
const POLL_MS = 5000;

const signIn = /** @type {HTMLDialogElement} */ (byId("sign-in"));
/** @type {Watch | undefined} */
let watch;

const tree = new Tree({ select, open, suggest: (name) => select(name, false), onError });
const refreshInbox = createInbox({
  select,
  selected: () => watch?.name,
  onQuestions: (questions) => tree.setQuestions(questions),
  onError,
});

/** @param {string} name */
function select(name, isChosen = true) {
  if (name === watch?.name) return;
  watch?.close();
  watch = new Watch(name);
  tree.mark(name);
  writeAddress(name, isChosen);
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
  if (error.status !== 401) return showProblem(error);
  setText(byId("sign-in-problem"), token() ? "The server refused that token." : "");
  if (!signIn.open) signIn.showModal();
}

function refresh() {
  tree.refresh();
  refreshInbox();
  watch?.refresh();
}

/** @param {AgentEvent} event */
function onEvent(event) {
  if (event.type === "attached" || event.type === "gap") {
    setState(byId("connection"), "live");
    showProblem(null);
    tree.loadKinds().catch(onError);
    refresh();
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
  else if (agent) select(agent, false);
}

onSubmit(byId("sign-in-form"), () => {
  keepToken(fieldById("token").value.trim());
  location.reload();
});
connectComposer(() => watch?.refresh());
connectToolbar({
  reveal: (message) => watch?.reveal(message),
  onChange: refresh,
  onDelete() {
    writeAddress("", false);
    location.reload(); // Nothing of the conversation stays in the page.
  },
});
addEventListener("hashchange", followAddress);
followAddress();
follow(null, {
  onEvent,
  onBreak(error) {
    setState(byId("connection"), "offline");
    onError(error);
  },
});
setInterval(() => document.hidden || refresh(), POLL_MS);
