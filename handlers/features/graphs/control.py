"""What nodes and routes return to say where a graph goes next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import Any

from greenroom.protocol.errors import UsageError

START = "__start__"
END = "__end__"

_NOT_GIVEN = object()
_HOW_TO_RESUME = "to go on with a paused graph, call agent.resume(question.id, value) for a question in agent.pending()"


@dataclass(frozen=True, slots=True)
class Send:
    """Run `node` in the next step, on `arg` in place of the state. Each `Send` is a run of its own."""

    node: str
    arg: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    """A node's patch, and where to go next besides along the node's edges."""

    update: Mapping[str, Any] | None = None
    goto: str | Send | Sequence[str | Send] = ()
    resume: InitVar[object] = _NOT_GIVEN
    """Always refused, with the way to answer a question."""

    def __post_init__(self, resume: object) -> None:
        if resume is not _NOT_GIVEN:
            raise UsageError(f"a Command cannot resume; {_HOW_TO_RESUME}")


def check_first_state(state: object) -> None:
    """Refuse what is meant to continue a paused run, since it would wait behind that run."""
    if state is None or isinstance(state, Command):
        given = "None" if state is None else "a Command"
        raise UsageError(f"invoke starts a new run from a dict, not from {given}; {_HOW_TO_RESUME}")
