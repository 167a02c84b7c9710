"""The questions of a running turn, and the effects that wait for their answers."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from greenroom.actors.journal import questions
from greenroom.handlers.effect import Effect
from greenroom.protocol.data import Json, new_id
from greenroom.protocol.errors import StoreError
from greenroom.protocol.replies import Decision, Question

if TYPE_CHECKING:
    from greenroom.actors.turns.turn import Turn


class Nudges:
    """Shared by the turns that work for one agent, so that an answer goes straight to those that wait for it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.wakers: dict[str, dict[Effect, Callable[[], None]]] = {}
        """Both by question id."""


class Asking:
    """A turn gets one with its first question."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.parked: dict[Effect, Sequence[Question]] = {}
        """The effects that wait for a person, and what for."""
        self.left_open: dict[str, Question] = {}
        """Their questions when the turn stopped, by id."""
        self._nudges = turn.services.nudges.setdefault(turn.root, Nudges())
        self._heard: dict[str, int] = {}
        """How many of each question's nudges this turn has acted on."""
        self._recalled: dict[str, Question] = {}

    async def recall(self) -> None:
        """A turn that goes on asks all its open questions again, so read them together first."""
        turn = self._turn
        self._recalled = await questions.open_by_id(turn.journal.store, turn.root, turn.clock.now())

    async def ask(
        self, effect: Effect, name: str, kind: Literal["approval", "input"], payload: Json, seconds: float | None
    ) -> Decision:
        """See `TurnView.ask`."""
        turn = self._turn
        if not effect.active:
            raise asyncio.CancelledError
        if name not in effect.notes:
            now = turn.clock.now()
            expires = None if seconds is None else now + seconds
            question = Question(new_id(), turn.root, turn.agent, turn.id, kind, payload, now, expires)
            effect.note(name, question.id)
            questions.open_question(turn.journal, question)
            if expires is not None:
                turn.clock.call_at(expires, partial(turn.services.registry.nudge, turn.root, question.id))
            await turn.commit()
        elif recalled := self._recalled.pop(effect.notes[name], None):
            await self.park(effect, [recalled])
        while True:
            try:
                found = await questions.look_up(turn.journal.store, turn.root, effect.notes[name], turn.clock.now())
            except StoreError as error:
                turn.journal.fail(error)
                raise
            if not effect.active:  # An answer can wake it just after the turn has paused, and before it is cancelled.
                raise asyncio.CancelledError
            if isinstance(found, Decision):
                return found
            await self.park(effect, [found])

    async def park(self, effect: Effect, asked: Sequence[Question]) -> None:
        """Wait until one of these questions may have been settled."""
        ids, counts, wakers = {question.id for question in asked}, self._nudges.counts, self._nudges.wakers
        if all(counts[question_id] == self._heard.get(question_id, 0) for question_id in ids):
            wakeup = self._turn.loop.asyncio.create_future()
            self.parked[effect] = asked
            for question_id in ids:
                wakers.setdefault(question_id, {})[effect] = partial(self._turn.wake, effect, wakeup)
            try:
                await self._turn.idle(effect, wakeup)
            finally:
                del self.parked[effect]
                for question_id in ids:
                    del wakers[question_id][effect]
                    if not wakers[question_id]:
                        del wakers[question_id]
        self._heard.update((question_id, counts[question_id]) for question_id in ids)

    def leave_open(self) -> None:
        self.left_open = {question.id: question for asked in self.parked.values() for question in asked}

    def nudge(self, question_id: str) -> None:
        self._nudges.counts[question_id] += 1
        for wake in self._nudges.wakers.get(question_id, {}).values():
            wake()
