"""How the journal's data looks to a script, and the effects that take hold at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from greenroom.actors.journal.turn_log import Failure, Request
from greenroom.handlers.effect import Held
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import Error, ScriptError, rebuild

if TYPE_CHECKING:
    from greenroom.actors.turns.turn import Turn

Immediate = Callable[["Turn", int, Json, bool], None]
"""Takes the turn, the effect's number, its payload, and whether the script finishes in this step."""


def start(turn: Turn) -> JsonObject:
    """The first input of a turn's own script."""
    log = turn.log
    arguments = [{"id": turn.id}] if log.request.function == "chat" else log.request.input
    return {"function": log.request.function, "args": arguments, "length": log.start_length, "window": log.window}


def to_input(turn: Turn, scope: str, given: int | str) -> tuple[Any, ...]:
    if isinstance(given, str):
        return joining_request(turn, given).mode, {"id": given}
    result = turn.log.results[f"{scope}{given}"]
    if type(result) is Message:
        return "result", given, _by_name(result)
    if type(result) is Failure:
        return "error", given, (result.kind, result.message)
    return "result", given, result.shown if type(result) is Held else result


def joining_request(turn: Turn, request_id: str) -> Request:
    return turn.journal.conversation.joining.get(request_id) or next(r for r in turn.log.joined if r.id == request_id)


def failure(turn: Turn, scope: str, thrown: JsonObject) -> Error:
    """The error for what a script threw, which may be one that the host gave it."""
    result = turn.log.results.get(f"{scope}{thrown.get('effect')}")
    return rebuild(result.kind, result.message) if isinstance(result, Failure) else ScriptError(thrown["message"])


def _by_name(message: Message) -> JsonObject:
    """Only what the loop decides by. Text and numbers stay here, where JavaScript cannot round or cut them."""
    named: JsonObject = {"id": message.id}
    if calls := message.body.get("tool_calls"):
        named["tool_calls"] = [{"id": call["id"]} for call in calls]
    if message.marks:
        named.update((name, message.marks[name]) for name in ("ends_turn", "correction") if name in message.marks)
    return named


def append(turn: Turn, number: int, given: Json, finishing: bool) -> None:
    """`given` is the id of a message that the host has, or from the turn's own script, a new message."""
    if isinstance(given, str):
        message = turn.log.staged.get(given)
        if message is None or given in turn.journal.conversation.nodes:
            raise ScriptError(f"host.append was given {given!r:.80}, which is not a new message of this turn")
    else:
        from greenroom.handlers.features.scripts.messages import read_message

        message = turn.stage(str(number), *read_message(turn, given))
    if turn.history.unanswered or len(message.body) > 2:
        _check_pairing(turn, message.body)
    is_input_or_reply = message.id == turn.id or (finishing and message.body["role"] == "assistant")
    turn.append(message, not is_input_or_reply)


def _check_pairing(turn: Turn, body: JsonObject) -> None:
    """Whatever a script does, the history stays one that every provider accepts."""
    unanswered = turn.history.unanswered
    if body["role"] == "tool":
        if body["tool_call_id"] not in unanswered:
            raise ScriptError(f"host.append: the result for {body['tool_call_id']!r:.80} answers no open tool call")
    elif unanswered:
        raise ScriptError(f"host.append: the tool call {next(iter(unanswered))!r} needs its result first")
    elif "tool_calls" in body:
        for call in body["tool_calls"]:
            if call["id"] in turn.history.calls:
                raise ScriptError(f"host.append: the history already has the tool call {call['id']!r}")


IMMEDIATE: dict[str, Immediate] = {"append": append}
