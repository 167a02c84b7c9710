"""The interface between an agent and its script, wherever the script runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol


class ContextLost(Exception):
    """The script's context is gone through no fault of the script. Open another, and replay the journal into it."""


class Session(Protocol):
    """One run of a script, in a context that is its own until it is closed."""

    def feed(self, inputs: str, *, recorded: bool = False) -> str | Callable[[], Awaitable[str]]:
        """Give the script one JSON string of inputs, and take one of effects. `prelude.js` describes both.

        A session in this process answers at once. One in a worker returns a function that takes the step.
        A `recorded` step is one that is being replayed. It was within the compute limit once, so it is not charged.
        """

    def close(self) -> None: ...
