"""Finding turns on different shards that wait for each other. A shard refuses the circles that it can see whole."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from greenroom.actors.runtime.deadlocks import deadlock, find_circle, waits_of
from greenroom.actors.runtime.registry import Registry


class ShardWait(NamedTuple):
    """A turn that waits for another agent."""

    agent: str
    turn: str
    target: str
    is_far: bool
    """Whether the target has no turn on this shard."""


def waits(registry: Registry) -> set[ShardWait]:
    running = {actor.name for actor in registry.busy() if actor.turn}
    return {
        ShardWait(actor.name, wait.effect.turn.id, wait.target_name, wait.target_name not in running)
        for actor in registry.busy()
        for wait in waits_of(actor.post)
    }


def wait_to_refuse(lasting: set[ShardWait]) -> tuple[ShardWait, list[str]] | None:
    """A wait that closes a circle, and the names round that."""
    targets: defaultdict[str, list[str]] = defaultdict(list)
    for wait in lasting:
        targets[wait.agent].append(wait.target)
    for wait in lasting:
        if wait.is_far and (circle := find_circle(wait.agent, wait.target, targets.__getitem__)):
            return wait, [wait.agent, *circle]
    return None


def refuse(registry: Registry, refused: ShardWait, circle: list[str]) -> None:
    if actor := registry.running(refused.agent):
        for wait in waits_of(actor.post):
            if wait.outcome and (wait.effect.turn.id, wait.target_name) == (refused.turn, refused.target):
                wait.outcome.fail(deadlock(circle))
