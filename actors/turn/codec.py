"""What a built-in script sees of the journal's data, and the effects of its that take hold at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from greenroom.actors.agent.messages import StartScript
from greenroom.actors.journal.turn_log import Failure, Request, Step, TurnLog
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import Handler, Held
from greenroom.protocol.conversation.messages import Message, to_body
from greenroom.protocol.data import Json, JsonObject, decode, encode
from greenroom.protocol.errors import Error, ScriptError, rebuild

Effects = list[list[Any]]
"""Each is a number, a kind and a payload."""

Immediate = Callable[[Any, int, Json, bool], None]
"""Takes the codec, the effect's number, its payload, and whether the script finishes in this step."""


def first_input(log: TurnLog) -> JsonObject:
    """What a turn's own script starts from."""
    arguments = [{"id": log.request.id}] if log.request.function == "chat" else log.request.final_input
    # A turn that continues has the history's last message stand in for the one that its script appends first.
    length = log.start_length if log.request.again is None else log.start_length - log.continues
    return {"function": log.request.function, "args": arguments, "length": length, "window": log.window}


class Codec:
    """Messages go by name. Their text and numbers stay with the host, where JavaScript cannot round or cut them."""

    def __init__(self, turn: OpenTurn, started: StartScript, scope: str) -> None:
        self.turn = turn
        self.scope = scope
        """What the keys of the script's effects start with."""
        self.handlers: Mapping[str, Handler] = started.handlers
        self._start = started.start

    def encode(self, step: Step, is_first: bool, is_recorded: bool) -> str:
        batch: list[Any] = [("start", self.turn.log.start_of(self.scope, self._start))] if is_first else []
        for given in step[1]:
            batch.append(self._input(given))
        return encode(batch).decode()

    def decode(self, answer: str, inputs: list[Any], is_recorded: bool) -> tuple[Effects, list[Any]]:
        """A step's effects, and what to record as its inputs."""
        return decode(answer), inputs

    def blame(self, error: Exception) -> Exception:
        """What a handler's exception counts as."""
        return error

    def conclude(self, kind: str, value: Json, errors: Mapping[int, Error]) -> Json:
        """The value that the script ended with, or else raise its error, which may be one that the host gave it."""
        if kind == "done":
            return value
        raise self._cause(value, errors) or ScriptError(value["message"])

    def append(self, number: int, given: Json, is_finishing: bool) -> None:
        """`given` is the id of a message that the host has, or a new message."""
        turn = self.turn
        if turn.playback is not None and given == turn.id and turn.log.continues:
            return
        if not isinstance(given, str):
            message = turn.stage(str(number), *self._read_message(given))
        elif given in turn.log.staged and given not in turn.journal.conversation.nodes:
            message = turn.log.staged[given]
        else:
            raise ScriptError(f"host.append was given {given!r:.80}, which is not a new message of this turn")
        if turn.history.unanswered or len(message.body) > 2:
            self._check_pairing(message.body)
        # The turn's input and its reply are not announced, since the caller has both.
        turn.append(message, message.id != turn.id and not (is_finishing and message.body["role"] == "assistant"))

    immediate: ClassVar[Mapping[str, Immediate]] = {"append": append}

    def _read_message(self, given: Json) -> tuple[JsonObject, JsonObject | None]:
        return to_body(given), None

    def _check_pairing(self, body: JsonObject) -> None:
        """Whatever a script does, the history stays one that every provider accepts."""
        history = self.turn.history
        if body["role"] == "tool":
            if body["tool_call_id"] not in history.unanswered:
                raise ScriptError(f"host.append: the result for {body['tool_call_id']!r:.80} answers no open tool call")
        elif history.unanswered:
            raise ScriptError(f"host.append: the tool call {next(iter(history.unanswered))!r} needs its result first")
        elif "tool_calls" in body:
            for call in body["tool_calls"]:
                if call["id"] in history.calls:
                    raise ScriptError(f"host.append: the history already has the tool call {call['id']!r}")

    def _input(self, given: int | str) -> tuple[Any, ...]:
        if isinstance(given, str):
            return self._joining(given).mode, {"id": given}
        result = self.turn.log.results[f"{self.scope}{given}"]
        if type(result) is Message:
            return "result", given, _by_name(result)
        if type(result) is Failure:
            return "error", given, (result.kind, result.message)
        return "result", given, result.shown if type(result) is Held else result

    def _joining(self, request_id: str) -> Request:
        waiting = self.turn.journal.conversation.joining.get(request_id)
        return waiting or next(request for request in self.turn.log.joined if request.id == request_id)

    def _cause(self, thrown: JsonObject, errors: Mapping[int, Error]) -> Error | None:
        """The host's error that a script has let through. The one in `errors` still has its traceback."""
        number = thrown.get("effect")
        failure = self.turn.log.results.get(f"{self.scope}{number}")
        if not isinstance(failure, Failure):
            return None
        return errors.get(number or 0) or rebuild(failure.kind, failure.message)


class UntrustedCodecs(Protocol):
    """The service that makes the codec of a script that is not Greenroom's own."""

    def make(self, turn: OpenTurn, started: StartScript, scope: str) -> Codec: ...


def _by_name(message: Message) -> JsonObject:
    """Only what the loop decides by."""
    named: JsonObject = {"id": message.id}
    if calls := message.body.get("tool_calls"):
        named["tool_calls"] = [{"id": call["id"]} for call in calls]
    if message.marks:
        named.update((name, message.marks[name]) for name in ("ends_turn", "correction") if name in message.marks)
    return named
