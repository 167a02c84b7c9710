"""What an agent answers without waiting for its turns, and the chores that it does between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from greenroom.actors.agent import AgentActor
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import HEAD, SEED
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscriptions import Subscriptions
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import decode
from greenroom.protocol.errors import AgentStopped
from greenroom.protocol.replies import AgentState, Status
from greenroom.protocol.usage import Usage


def read(actor: AgentActor, view: Callable[[Conversation], object]) -> Any:
    return actor.driver.read(view)


def history(actor: AgentActor, at: str | None = None) -> Any:
    if at is not None:
        from greenroom.actors.features.branches.tree import path_to

        return actor.driver.read(lambda conversation: [node.message.to_dict() for node in path_to(conversation, at)])
    return actor.driver.read(lambda conversation: [message.to_dict() for message in conversation.history.messages])


def state(actor: AgentActor) -> Any:
    return actor.driver.read(
        lambda conversation: {key: decode(text) for key, text in conversation.state.values.items()}
    )


def usage(actor: AgentActor) -> Any:
    return actor.driver.read(lambda conversation: Usage.of(conversation.usage))


def status(actor: AgentActor) -> Any:
    def view(conversation: Conversation) -> Status:
        supervisor, count = actor.driver.supervisor, len(conversation.history.messages)
        return Status(state_of(conversation), count, len(conversation.queue), supervisor.restarts if supervisor else 0)

    return actor.driver.read(view)


def state_of(conversation: Conversation) -> AgentState:
    if conversation.has_work:
        return "thinking"
    if conversation.turn is not None:
        return "paused"
    return "error" if conversation.last and conversation.last.status == "failed" else "idle"


def configure(actor: AgentActor, change: Callable[[Options], Mapping[str, Any]]) -> None:
    actor.require_code()
    driver = actor.driver
    changes = change(driver.options)
    driver.options = driver.options.changed(changes)
    if "schedules" in changes:
        actor.registry.scheduler.declare(actor.name, driver.options, driver.services.clock.now())
    _take_effect(actor)


def subscribe(actor: AgentActor, outlet: Outlet) -> None:
    driver = actor.driver
    if all(other.target != outlet.target for other in driver.options.subscribers):
        driver.subscribers = driver.subscribers or Subscriptions()
        driver.subscribers.add(outlet)
        _take_effect(actor)


def unsubscribe(actor: AgentActor, target: object) -> None:
    driver = actor.driver
    if driver.subscribers is not None:
        driver.subscribers.remove(target)
    kept = tuple(outlet for outlet in driver.options.subscribers if outlet.target != target)
    if kept != driver.options.subscribers:
        driver.options = Options({**driver.options.given, "subscribers": kept})
    _take_effect(actor)


def _take_effect(actor: AgentActor) -> None:
    actor.registry.pin(actor)
    if turn := actor.driver.turn:
        turn.options, turn.sinks = actor.driver.options, actor.driver.sinks(turn.id)


def be_discreet(actor: AgentActor) -> None:
    actor.driver.discreet = True


def wake(actor: AgentActor, question_id: str | None = None, due: bytes | None = None) -> None:
    actor.driver.wake(question_id, due)


def stop(actor: AgentActor) -> Outcome[None]:
    return actor._stop_because(AgentStopped(f"{actor} was stopped"))


async def replace_history(messages: list[Message], journal: Journal) -> None:
    """A chore. The old messages stay in the store, as a branch."""
    journal.add([HEAD, None])
    if messages:
        journal.add([SEED, [msgspec.structs.astuple(message) for message in messages]])
