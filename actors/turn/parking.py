"""The effects of a turn that wait for people, and the questions that they wait for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection

from greenroom.actors.agent.messages import EffectWaits
from greenroom.actors.runtime.answer_board import AnswerBoard
from greenroom.handlers.effect import Effect
from greenroom.protocol.replies import Question


class Parking:
    """Each change costs the same however many effects are parked."""

    def __init__(self, board: AnswerBoard, recorded: Collection[str]) -> None:
        """`recorded` are the questions of the turn's last pause."""
        self.board = board
        self.effects: dict[Effect, EffectWaits] = {}
        self.questions: dict[str, Question] = {}
        self.first_expiry = math.inf
        """None of the questions expires before this."""
        self._waiting: Counter[str] = Counter()
        self._heard: dict[str, int] = {}
        """How many of each question's announcements the turn has acted on."""
        self._touched = dict.fromkeys(recorded)

    def park(self, waits: EffectWaits, resume: Callable[[], None]) -> bool:
        """Returns whether one of its questions has been settled meanwhile, so that it must not wait after all."""
        self.effects[waits.effect] = waits
        for question in waits.questions:
            self.questions[question.id], self._touched[question.id] = question, None
            self._waiting[question.id] += 1
            if question.expires is not None:
                self.first_expiry = min(self.first_expiry, question.expires)
        ids = [question.id for question in waits.questions]
        self.board.listen(ids, waits.effect, resume)
        return any(self.board.announcements[each] != self._heard.get(each, 0) for each in ids)

    def unpark(self, effect: Effect) -> EffectWaits:
        waits = self.effects.pop(effect)
        ids = [question.id for question in waits.questions]
        self.board.stop_listening(ids, effect)
        for each in ids:
            self._heard[each], self._touched[each] = self.board.announcements[each], None
            self._waiting[each] -= 1
            if not self._waiting[each]:
                del self.questions[each]
        return waits

    def take_changes(self, recorded: Collection[str], now: Collection[str]) -> tuple[list[str], list[str]]:
        """The questions that were added and removed between the last pause and this one."""
        touched, self._touched = self._touched, {}
        added = [each for each in touched if each in now and each not in recorded]
        return added, [each for each in touched if each in recorded and each not in now]
