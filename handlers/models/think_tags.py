"""Reasoning that a model writes at the start of its text, between `<think>` and `</think>`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_START = 64  # Blank text past this is no longer held back.


class ThinkTags:
    """Sorts pieces of text, which may be cut inside a tag. A tag anywhere but at the start is only text."""

    def __init__(self, on_text: Callable[[str], None], on_thinking: Callable[[str], None]) -> None:
        self._on_text, self._on_thinking = on_text, on_thinking
        self._place: Literal["start", "inside", "after"] = "start"
        self._held: list[str] = []

    def feed(self, piece: str) -> bool:
        """False once the answer has begun, when the rest needs no sorting."""
        self._held.append(piece)
        text = "".join(self._held)
        if self._place == "start":
            start = text.lstrip()
            if not start.startswith(_OPEN):
                if _OPEN.startswith(start) and len(text) <= _LONGEST_START:
                    return True
                self.flush()
                return False
            self._place, text = "inside", start.removeprefix(_OPEN)
        self._held = []
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed and (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], [thought[at:]]
            self._on_thinking(thought)
            if not closed:
                return True
            self._place = "after"
        if text := text.lstrip():
            self._on_text(text)
        return not text

    def flush(self) -> None:
        """Give up waiting for the rest of a tag."""
        held, self._held = self._held, []
        for piece in held:
            (self._on_text if self._place == "start" else self._on_thinking)(piece)
