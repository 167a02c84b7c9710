"""The questions of a running turn, and the effects that wait for their answers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from greenroom.actors.journal import questions
from greenroom.handlers.effect import Effect
from greenroom.protocol.data import Json, new_id
from greenroom.protocol.errors import StoreError
from greenroom.protocol.replies import Decision, Question

if TYPE_CHECKING:
    from greenroom.actors.turns.turn import Turn


class Asking:
    """A turn gets one with its first question."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.parked: dict[Effect, Sequence[Question]] = {}
        """The effects that wait for a person, and what for."""
        self.left_open: dict[str, Question] = {}
        """Their questions when the turn stopped, by id."""
        self._wakeups: dict[str, dict[Effect, asyncio.Future[None]]] = {}
        """By question id."""
        self._nudged: set[str] = set()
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
            if isinstance(found, Decision):
                return found
            await self.park(effect, [found])

    async def park(self, effect: Effect, asked: Sequence[Question]) -> None:
        """Wait until one of these questions may have been settled."""
        ids = {question.id for question in asked}
        if ids.isdisjoint(self._nudged):
            wakeup = self._turn.loop.asyncio.create_future()
            self.parked[effect] = asked
            for question_id in ids:
                self._wakeups.setdefault(question_id, {})[effect] = wakeup
            try:
                await self._turn.idle(effect, wakeup)
            finally:
                del self.parked[effect]
                for question_id in ids:
                    del self._wakeups[question_id][effect]
        self._nudged -= ids

    def leave_open(self) -> None:
        self.left_open = {question.id: question for asked in self.parked.values() for question in asked}

    def nudge(self, question_id: str) -> None:
        self._nudged.add(question_id)
        for effect, wakeup in self._wakeups.get(question_id, {}).items():
            self._turn.wake(effect, wakeup)
