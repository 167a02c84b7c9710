"""Finding turns on different shards that wait for each other. A shard refuses the circles that it can see whole."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from greenroom.actors.services import Services
from greenroom.actors.turns.tickets import Ticket
from greenroom.handlers.effect import current_effect
from greenroom.protocol.errors import Deadlock


class Wait(NamedTuple):
    """A turn that waits for another agent."""

    agent: str
    turn: str
    target: str
    is_far: bool
    """Whether the target has no turn on this shard."""


def waits(services: Services) -> set[Wait]:
    return {
        Wait(driver.name, turn.id, target.name, target.turn is None)
        for driver in services.busy
        if (turn := driver.turn)
        for target in list(turn.awaiting)
    }


def find_circle(lasting: set[Wait]) -> tuple[Wait, list[str]] | None:
    """The wait to refuse, and the names round its circle."""
    graph: TopologicalSorter[str] = TopologicalSorter()
    for wait in lasting:
        graph.add(wait.target, wait.agent)
    try:
        graph.prepare()
    except CycleError as error:
        names: list[str] = error.args[1][:-1]
        for start in range(len(names)):
            circle = [*names[start:], *names[: start + 1]]
            for wait in lasting:
                if wait.is_far and [wait.agent, wait.target] == circle[:2]:
                    return wait, circle
    return None


def refuse(services: Services, wait: Wait, circle: list[str]) -> None:
    if target := services.registry.running(wait.target):
        callers = target.driver.callers
        for ticket in [*callers.arrivals, *(ticket for tickets in callers.waiting.values() for ticket in tickets)]:
            effect = ticket.variables.get(current_effect) if isinstance(ticket, Ticket) and ticket.variables else None
            if effect is not None and effect.turn.id == wait.turn:
                ticket.outcome.fail(Deadlock(f"this call would wait for itself: {' → '.join(circle)}"))
