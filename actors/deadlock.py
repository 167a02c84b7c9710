"""Refusing a wait that could never end, as when a tool chats with its own agent."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from greenroom.actors.turns.driver import Driver
from greenroom.actors.turns.turn import Turn
from greenroom.handlers.effect import current_effect
from greenroom.protocol.errors import Deadlock

_lock = threading.Lock()
_NOT_IN_A_TURN = nullcontext()


def waiting_for(target: Driver) -> AbstractContextManager[None]:
    """Enter this to wait for one of an agent's turns. It raises if that agent is waiting for the caller."""
    effect = current_effect.get()
    if effect is None or not effect.active or not isinstance(effect.turn, Turn):
        return _NOT_IN_A_TURN
    return _waiting(effect.turn, target)


@contextmanager
def _waiting(turn: Turn, target: Driver) -> Iterator[None]:
    with _lock:
        if circle := _way_back(target, turn):
            raise Deadlock(
                f"this call would wait for itself: {' → '.join([turn.agent, *circle])}. Use send() and do not wait"
            )
        turn.awaiting.append(target)
    try:
        yield
    finally:
        with _lock:
            turn.awaiting.remove(target)


def _way_back(target: Driver, home: Turn) -> list[str] | None:
    paths, seen = [(target, [target.name])], {target}
    for driver, path in paths:
        turn = driver.turn
        if turn is home:
            return path
        for other in set(turn.awaiting if turn else ()) - seen:
            seen.add(other)
            paths.append((other, [*path, other.name]))
    return None
