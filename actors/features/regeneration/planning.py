"""Where a regenerated turn starts. Its request says so, so that moving there and beginning are one write."""

from __future__ import annotations

from typing import NamedTuple

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.regeneration.reading import each_turn
from greenroom.actors.features.timeline.timeline import records_so_far
from greenroom.actors.journal.conversation import Conversation, TreeEntry
from greenroom.actors.journal.paths import path_to
from greenroom.actors.journal.turn_log import Request
from greenroom.handlers.features.guard import REPLACED
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import UsageError

_REPEATED = ("function", "context", "window", "marks", "overrides")


class RegenerationPlan(NamedTuple):
    input: Json
    settings: JsonObject
    """The old request's, and `again`."""
    added: int
    """How many of the old turn's messages, after its first, stay."""


async def plan(address: AgentAddress, at: str | None, is_guarded: bool) -> RegenerationPlan:
    """Unless the new turn `is_guarded` by an input guard, it gets the message as the old turn's guard left it."""
    conversation, requests, firsts = Conversation(), dict[str, Request](), set[str]()
    async for turn in each_turn(await records_so_far(address), conversation):
        added = turn.history.messages[turn.log.start_length : turn.length]
        if REPLACED in turn.log.notes and not is_guarded:
            turn.log.request.input = turn.log.request.final_input
        requests.update((message.id, turn.log.request) for message in added)
        firsts.update(message.id for message in added[: not turn.log.continues])
    messages = conversation.history.messages
    path = path_to(conversation, at or messages[-1].id) if at or messages else []
    while path and not (_is_users(path, len(path) - 1) or (at and path[-1].message.body["role"] == "tool")):
        path.pop()
    asked = next((place for place in reversed(range(len(path))) if _is_users(path, place)), None)
    if asked is None:
        raise UsageError("there is no message from the user to answer again")
    question, request = path[asked].message, requests.get(path[-1].message.id)
    settings = {} if request is None else request.settings() or {}
    again: JsonObject = {"of": question.id if request is None else request.origin}
    if path[-1].message is question:
        again["after"] = path[-1].parent
    else:
        _finish_round(path, conversation)
        again |= {"after": path[-1].message.id, "continues": True}
    settings = {name: settings[name] for name in _REPEATED if name in settings} | {"again": again}
    if request is not None and path[-1].message.id in firsts:  # A script or a guard may have changed its words.
        return RegenerationPlan(request.input, settings, 0)
    settings.pop("function", None)
    return RegenerationPlan(question.body["content"], settings | {"marks": question.marks}, len(path) - 1 - asked)


def _is_users(path: list[TreeEntry], place: int) -> bool:
    """What tells a model that its answer is not valid has the user's role too."""
    return path[place].message.body["role"] == "user" and not (place and path[place - 1].message.mark("correction"))


def _finish_round(path: list[TreeEntry], conversation: Conversation) -> None:
    """A model must be given the results of all the calls that it made together."""
    following = {node.parent: node for node in conversation.nodes.values() if node.message.body["role"] == "tool"}
    for _ in History(node.message for node in path).unanswered:
        if path[-1].message.id not in following:
            raise UsageError("a call beside this one has no result yet; wait for its turn to end")
        path.append(following[path[-1].message.id])
