"""The calls that were made for a message before, on every branch that answers it."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from greenroom.actors.features.regeneration.reading import each_turn
from greenroom.actors.features.replay.stand_ins import signature
from greenroom.actors.features.tasks.rows import TASK, collected_by, report_id
from greenroom.actors.features.timeline.calls import RecordedCall, Settled, calls_of, family, tool_result
from greenroom.actors.features.timeline.timeline import decisions_in
from greenroom.actors.journal.conversation import Conversation, TreeEntry
from greenroom.actors.journal.paths import patches_between
from greenroom.actors.journal.reading import PastTurn, read_turns, stored_records
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.playback import PLAYED
from greenroom.protocol.conversation.state import Patch, Version
from greenroom.protocol.data import Json, decode

_PLACES = 10**9
"""More than the changes of state that one turn can make."""


@dataclass
class EarlierCalls:
    by_id: dict[str, RecordedCall] = field(default_factory=dict)
    """Those that have a result."""
    ids: defaultdict[bytes, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By signature, in the order to use them."""
    ran: set[tuple[str, str]] = field(default_factory=set)
    """The kind and name of all that began to run."""
    later: set[bytes] = field(default_factory=set)
    """The signatures of the calls of later turns, whose messages the new branch leaves behind."""
    private: dict[str, list[Patch]] = field(default_factory=dict)
    """By a call's id, changes to private state that include its own. Only its tool can tell which those are."""
    in_children: set[str] = field(default_factory=set)
    opaque: set[str] = field(default_factory=set)
    """The tools whose own calls, if they make any, are not known."""
    task_changes: dict[str, dict[str, list[Json]]] = field(default_factory=dict)
    """By a background task's id, its changes to `state`, as `RecordedCall.state` has them."""

    def of_task(self, task_id: str) -> RecordedCall:
        return RecordedCall("", "tool", "", state=self.task_changes.get(task_id, {}))

    def add(self, call_id: str, call: RecordedCall) -> None:
        self.ran.add((call.kind, call.name))
        if call.result is not None or call.error is not None or (call.order is not None and call.kind != "agent"):
            self.by_id[call_id] = call
            self.ids[signature(call.kind, call.name, call.arguments)].append(call_id)


async def load(turn: OpenTurn) -> EarlierCalls:
    """`turn` is the one that regenerates."""
    assert turn.log.request.again is not None
    store, origin, conversation = turn.ports.store, turn.log.request.again["of"], Conversation()
    past: list[PastTurn] = []
    async for each in each_turn(await stored_records(store, turn.agent), conversation):
        if past or each.log.request.id == origin:
            past.append(each)
    # If no turn is the origin, its message is older than them all.
    past = past or await read_turns(await stored_records(store, turn.agent), Conversation())
    if "is_retry" in turn.log.request.again:  # It leaves no turn behind, so only its own earlier tries count.
        past = [each for each in past if each.log.request.origin == origin]
    turns = [[*family(each)] for each in past if each.log.request.id != turn.id]
    settled = await decisions_in(store, turn.agent, (member for members in turns for member in members))
    kept = {message.id for message in turn.history.messages[: turn.log.start_length]}
    return await _read(turns, settled, conversation, origin, kept)


async def _read(
    turns: list[list[PastTurn]], settled: Settled, conversation: Conversation, origin: str, kept: set[str]
) -> EarlierCalls:
    """Each of `turns` is a turn and its children."""
    earlier, shown = EarlierCalls(), dict(_shown_in_messages(conversation, origin))
    found: list[tuple[str, RecordedCall]] = []
    started: list[tuple[RecordedCall, str]] = []
    if not turns or turns[0][0].log.request.id != origin:  # It was imported, or a fork has inherited it.
        found += shown.items()
        earlier.opaque.update(call.name for call in shown.values())
        if shown:
            private = _private_patches(conversation.nodes[origin].state, conversation.nodes[[*shown][-1]].state)
            earlier.private = dict.fromkeys(shown.keys() - kept, private)
    for number, members in enumerate(turns, 1):
        await asyncio.sleep(0)
        answers_it = members[0].log.request.origin == origin
        for member in members:
            private = _private_patches(member.log.start_state, member.state) if answers_it else []
            for call in calls_of(member, settled, None):
                call.state = _in_turn(number, call.state)
                noted = member.log.notes.get(call.key, {})
                for task_id, keys in collected_by(noted):
                    changes = earlier.task_changes.setdefault(task_id, {})
                    changes.update((key, call.state[key]) for key in keys if key in call.state)
                if call.kind in ("model", "timer", "question") or not call.ran or PLAYED in call.notes:
                    continue
                edits = (each.decision.value for each in call.questions if each.kind == "approval")
                call.arguments = next(edits, None) or call.arguments
                if TASK in noted:  # Its calls were erased when it ended.
                    earlier.opaque.add(call.name)
                    started.append((call, noted[TASK]))
                if not answers_it:
                    earlier.later.add(signature(call.kind, call.name, call.arguments))
                    continue
                call_id = f"{member.log.request.id}.{call.key}"
                if ".".join(call_id.split(".")[:2]) not in kept:
                    earlier.private[call_id] = private
                if member is not members[0]:
                    earlier.in_children.add(call_id)
                elif member.log.frame is None and not member.log.attempts:  # It is of the first format.
                    call.state = _in_turn(number, shown[call_id].state) if call_id in shown else {}
                    earlier.opaque.add(call.name)
                found.append((call_id if call.kind != "agent" else f"{call_id}.agent", call))
    for call, task_id in started:  # A task that has reported will not do so again, so its call gets that report.
        if (report := conversation.nodes.get(report_id(task_id))) is not None:
            call.result, call.state = tool_result(report.message), call.state | earlier.of_task(task_id).state
    # What the new branch has already is used last, and has made its changes.
    for is_kept in (False, True):
        for call_id, call in found:
            if (".".join(call_id.split(".")[:2]) in kept) == is_kept:
                call.state = {} if is_kept else call.state
                earlier.add(call_id, call)
    return earlier


def _in_turn(number: int, changes: dict[str, list[Json]]) -> dict[str, list[Json]]:
    """The changes, with places that come after those of every earlier turn."""
    return {key: [number * _PLACES + place, *value] for key, (place, *value) in changes.items()}


def _private_patches(old: Version, new: Version) -> list[Patch]:
    return [patch for _, private, patch in patches_between(old, new) if private]


def _shown_in_messages(conversation: Conversation, message_id: str) -> Iterator[tuple[str, RecordedCall]]:
    """The calls in the first answer to a message. Each is given all the changes of its round."""
    following: dict[str | None, TreeEntry] = {node.parent: node for node in reversed(conversation.nodes.values())}
    reply, place = None, 0
    while (node := following.get(message_id)) and (body := node.message.body)["role"] != "user":
        message_id, place = node.message.id, place + 1
        if "tool_calls" in body:
            reply = node
        elif reply is not None and body["role"] == "tool":
            made = next(each for each in reply.message.body["tool_calls"] if each["id"] == body["tool_call_id"])
            patches = (patch for _, private, patch in patches_between(reply.state, node.state) if not private)
            state = {
                key: [place, *([decode(text)] if text else [])] for patch in patches for key, text in patch.items()
            }
            yield (
                message_id,
                RecordedCall("", "tool", made["name"], made["arguments"], None, tool_result(node.message), state=state),
            )
