// Every open question. A settled card keeps its place for a while, so that no other slides under the pointer.

import { get, grants } from "../core/api.js";
import { byId, list, setText } from "../core/dom.js";
import { holdMoved } from "../core/hold.js";
import { coalesced } from "../core/pacing.js";
import { questionView } from "./question.js";

const MAX_SHOWN = 50;
const LINGER_MS = 4000;

/**
 * @param {object} page
 * @param {(agent: string) => void} page.select
 * @param {() => string | undefined} page.selected
 * @param {(questions: Question[]) => void} page.onQuestions
 * @param {(error: unknown) => void} page.onError
 * @returns {() => void} a function that brings the inbox up to date
 */
export function createInbox({ select, selected, onQuestions, onError }) {
  const inbox = byId("inbox");
  /** In the order that they came, so that a new one moves no other. @type {Map<string, Card>} */
  const cards = new Map();
  /** @type {string[]} */
  let can = [];
  const showCards = list(inbox, (/** @type {Card} */ card) => questionView(card, { can, select, onChange }));

  function draw() {
    const hadFocus = inbox.contains(document.activeElement);
    const isAimedAt = inbox.matches(":hover");
    for (const { id, settledAt = Infinity, isBusy, lost, error, isDismissed } of cards.values()) {
      // If the user's own decision may not have counted, the card stays until it has been read.
      const isStale = performance.now() - settledAt >= LINGER_MS && !isAimedAt && !isBusy && !lost && !error;
      if (isStale || isDismissed) cards.delete(id);
    }
    holdMoved(inbox, () => showCards([...cards.values()]));
    if (hadFocus && !inbox.contains(document.activeElement)) byId("inbox-title").focus({ preventScroll: true });
    byId("no-questions").hidden = cards.size > 0;
  }

  const refresh = coalesced(async () => {
    can = await grants();
    const { questions } = /** @type {{questions: Question[]}} */ (await get("questions"));
    const open = new Set(questions.map((question) => question.id));
    for (const [index, question] of questions.entries()) {
      const isWanted = index < MAX_SHOWN || question.agent === selected();
      if (isWanted && !cards.has(question.id)) cards.set(question.id, { id: question.id, question });
    }
    for (const card of cards.values()) if (!open.has(card.id)) card.settledAt ??= performance.now();
    setText(byId("inbox-count"), questions.length ? String(questions.length) : "");
    document.title = questions.length ? `(${questions.length}) Greenroom` : "Greenroom";
    onQuestions(questions);
    draw();
    if (can.includes("inspect")) await explain();
  }, onError);

  /** Find out how others settled the cards. */
  async function explain() {
    const unexplained = [...cards.values()].filter((card) => card.settledAt && card.decision === undefined);
    for (const [agent, group] of Map.groupBy(unexplained, (card) => card.question.agent)) {
      // The agent may have been deleted, and its decisions with it.
      const found = await get("decisions", { agent }).catch(() => null);
      /** @type {Settled[]} */
      const decisions = found?.decisions ?? [];
      for (const card of group) {
        card.decision ??= decisions.find((each) => each.question.id === card.id)?.decision ?? null;
      }
      draw();
    }
  }

  function onChange() {
    draw();
    refresh();
  }

  setInterval(draw, LINGER_MS / 4);
  return refresh;
}
