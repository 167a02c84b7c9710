"""Refusing a wait that could never end, as when a tool chats with its own agent."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.effect import Effect, current_effect
from greenroom.protocol.errors import Deadlock

Vertex = TypeVar("Vertex", bound=Hashable)

_NOT_IN_A_TURN = nullcontext()
_lock = threading.Lock()


class Wait(NamedTuple):
    """A function of one agent's turn that waits for another agent. Agents go by their actors' `post`."""

    effect: Effect
    target: Hashable
    target_name: str
    outcome: Outcome[Any] | None


_waits: dict[Hashable, dict[int, Wait]] = {}
"""By the agent that waits. One table serves the process, since a tool may call an agent of another runtime."""


def find_circle(start: Vertex, first: Vertex, awaited_by: Callable[[Vertex], Iterable[Vertex]]) -> list[Vertex] | None:
    """The way from `first` back to `start`, if a wait of `start` for `first` would close a circle."""
    paths, seen = [[first]], {first}
    for path in paths:
        if path[-1] == start:
            return path
        for other in awaited_by(path[-1]):
            if other not in seen:
                seen.add(other)
                paths.append([*path, other])
    return None


def deadlock(names: Iterable[str]) -> Deadlock:
    return Deadlock(f"this call would wait for itself: {' → '.join(names)}. Use send() and do not wait")


def waits_of(agent: Hashable) -> list[Wait]:
    with _lock:
        return _live(agent)


def waiting_for(target: Hashable, name: str, outcome: Outcome[Any] | None) -> AbstractContextManager[None]:
    effect = current_effect.get()
    return _NOT_IN_A_TURN if effect is None or not effect.active else _waiting(Wait(effect, target, name, outcome))


@contextmanager
def _waiting(wait: Wait) -> Iterator[None]:
    turn = wait.effect.turn
    with _lock:
        start, first = (turn.post, turn.agent), (wait.target, wait.target_name)
        if circle := find_circle(start, first, lambda node: [each[1:3] for each in _live(node[0])]):
            raise deadlock([turn.agent, *(name for _, name in circle)])
        _waits.setdefault(turn.post, {})[id(wait)] = wait
    try:
        yield
    finally:
        with _lock:
            del _waits[turn.post][id(wait)]
            if not _waits[turn.post]:
                del _waits[turn.post]


def _live(agent: Hashable) -> list[Wait]:
    """A function that its turn has left may still be waiting, but it holds up nothing."""
    return [wait for wait in _waits.get(agent, {}).values() if wait.effect.active]
