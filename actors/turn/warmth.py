"""A turn with many open questions keeps its scripts and handlers for a moment after its pause.

Otherwise each answer would replay the script and start every handler again. The pause is stored like any other, and
the turn has no owner, so a warm turn is only a cache: whatever is not a plain answer cools it, and it is replayed.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable

from greenroom.actors.agent.messages import Cool
from greenroom.actors.journal import questions
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import DUE
from greenroom.actors.turn.review import Review
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.options import Options
from greenroom.protocol.errors import QuestionNotFound

SECONDS = 2


class WarmTurn:
    def __init__(self, turn: RunningTurn) -> None:
        self.turn = turn
        self.length = 0
        """How many entries its stream has with the pause. Any more mean that something else has happened to it."""
        self._timer = turn.ports.call_later(SECONDS, turn.post, Cool(turn))

    def cool(self) -> None:
        self._timer.cancel()
        self.turn.cool()

    def resume(self, settled: Iterable[str]) -> RunningTurn:
        self._timer.cancel()
        self.turn.resume(settled)
        return self.turn

    def is_current(self, journal: Journal, options: Options) -> bool:
        turn = self.turn
        is_same = journal is turn.journal and journal.length == self.length and options is turn.launch.options
        return is_same and not journal.conversation.queue

    async def review(self, announced: Iterable[str], review_all: Callable[[], Awaitable[Review]]) -> Review:
        """Look only at the questions that are said to be settled, if that is enough."""
        turn, store, now = self.turn, self.turn.ports.store, self.turn.clock.now()
        if store.durable:  # A decision that another process made leaves a row here until the turn has seen it.
            rows = await store.scan_prefix(DUE, questions.due_key(0, turn.agent, ""))
            announced = [*announced, *(questions.read_due_key(key)[1] for key, _ in rows)]
        decisions = {}
        for question_id in dict.fromkeys(announced):
            if question_id in turn.left_open:
                try:
                    _, decision = await questions.look_up(store, turn.agent, question_id, now)
                except QuestionNotFound:
                    return await review_all()
                if decision is not None:
                    decisions[question_id] = decision
        is_plain = all(decision.verdict != "withdrawn" for decision in decisions.values())
        if not (turn.is_warm and is_plain and now < turn.parking().first_expiry):
            return await review_all()
        asked = () if decisions else tuple(turn.left_open.values())
        return Review(asked, list(decisions.values()), False, settled=tuple(decisions))
