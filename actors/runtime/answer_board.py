"""How an answer that is given to one agent reaches the turns that work for it, at any depth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable


class AnswerBoard:
    def __init__(self) -> None:
        self.announcements: Counter[str] = Counter()
        """How often each question has been said to be settled."""
        self._listeners: dict[str, dict[object, Callable[[], None]]] = {}

    def announce(self, question_id: str) -> None:
        self.announcements[question_id] += 1
        for listener in list(self._listeners.get(question_id, {}).values()):
            listener()

    def listen(self, question_ids: Iterable[str], owner: object, listener: Callable[[], None]) -> None:
        for question_id in question_ids:
            self._listeners.setdefault(question_id, {})[owner] = listener

    def stop_listening(self, question_ids: Iterable[str], owner: object) -> None:
        for question_id in question_ids:
            listeners = self._listeners.get(question_id, {})
            listeners.pop(owner, None)
            if not listeners:
                self._listeners.pop(question_id, None)
