"""The boundary with code that is not Greenroom's own. Nothing that it sends is believed, prelude or no prelude.

The session has checked that its output is a list of effects, numbered in order. Handlers check their payloads.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar, cast

from greenroom.actors.agent.messages import StartScript
from greenroom.actors.features.scripts.state import ScriptState
from greenroom.actors.journal.turn_log import Failure, Step
from greenroom.actors.turn.codec import Codec, Effects, Immediate
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.scripts import host
from greenroom.handlers.features.scripts.messages import read_message, show
from greenroom.handlers.features.scripts.model import ModelCalls
from greenroom.handlers.features.scripts.timers import Timers
from greenroom.handlers.hooks import MiddlewareError
from greenroom.jsruntime import ContextLost
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, decode, encode
from greenroom.protocol.errors import Error, ModelError, RecoveryError, ScriptError, ToolError, rebuild

_DIGEST_BYTES = 16
_MAX_FAILURE_CHARS = 16_000


class Codecs:
    """It implements `UntrustedCodecs`."""

    def make(self, turn: OpenTurn, started: StartScript, scope: str) -> Codec:
        """A nested script gets nothing of the conversation."""
        return (UntrustedCodec if scope else UserScriptCodec)(turn, started, scope)


class UntrustedCodec(Codec):
    """For code that sees only its first input, and can ask only for timers and its handlers.

    Each step's record ends with a seal: a digest of what the step asked for, then the state that it was shown.
    So a script that asks for something else when it is replayed cannot inherit an approval or a result.
    """

    immediate: ClassVar[Mapping[str, Immediate]] = {"wake": lambda codec, _number, timer, _: codec.timers.wake(timer)}

    def __init__(self, turn: OpenTurn, started: StartScript, scope: str) -> None:
        super().__init__(turn, started, scope)
        self._start = self._start | {"seed": hashlib.sha256(f"{turn.id}.{scope}".encode()).hexdigest()[:32]}
        self.timers = Timers(scope)
        self.handlers = {**self.handlers, "sleep": self.timers.sleep}

    def encode(self, step: Step, is_first: bool, is_recorded: bool) -> str:
        at, inputs = step
        inputs, mark = (inputs[:-1], inputs[-1][_DIGEST_BYTES:]) if is_recorded else (inputs, None)
        return encode((self.turn.log.request.time + at, self._batch(inputs, is_first, mark))).decode()

    def decode(self, answer: str, inputs: list[Any], is_recorded: bool) -> tuple[Effects, list[Any]]:
        effects: Effects = decode(answer)
        self._check(effects)
        asked = [effect[:2] if effect[1] == "fail" else effect for effect in effects if effect[1] not in self.immediate]
        digest = hashlib.blake2b(encode(asked), digest_size=_DIGEST_BYTES).digest()
        if not is_recorded:
            return effects, [*inputs, digest + self._seal_step()]
        if digest != inputs[-1][:_DIGEST_BYTES]:
            raise RecoveryError("the script did not repeat itself when its turn was replayed, so it cannot go on")
        return effects, inputs

    def blame(self, error: Exception) -> Error:
        """A handler that a payload has tripped up must not take the actor with it."""
        if isinstance(error, Error):
            return error
        refused = ScriptError(f"the host could not serve the script's request ({type(error).__name__})")
        refused.__cause__ = error
        return refused

    def conclude(self, kind: str, value: Json, errors: Mapping[int, Error]) -> Json:
        if kind == "done":
            return value
        cause = self._cause(value, errors)
        if cause is not None and not isinstance(cause, ToolError | ScriptError):
            raise cause  # Such as a model's, which callers catch by its class.
        raise ScriptError(value["message"][:_MAX_FAILURE_CHARS]) from cause

    def _batch(self, inputs: list[Any], is_first: bool, mark: bytes | None) -> list[Any]:
        """`mark` is the end of the step's seal, if the step is being replayed."""
        batch = [self._input(given) for given in inputs]
        return [("start", self._start), *batch] if is_first else batch

    def _input(self, given: int | str) -> tuple[Any, ...]:
        """These errors quote the application's exceptions, or a provider's words about its account."""
        failure = self.turn.results.get(f"{self.scope}{given}")
        if isinstance(failure, Failure) and isinstance(rebuild(failure.kind, ""), ModelError | MiddlewareError):
            return "error", given, (failure.kind, failure.kind)
        return super()._input(given)

    def _check(self, effects: Effects) -> None:
        if any(effect[1] == "checkpoint" for effect in effects):
            raise ScriptError("only the built-in loops can make a checkpoint")

    def _seal_step(self) -> bytes:
        """A new step has been taken. Returns the end of its seal."""
        return b""


class UserScriptCodec(UntrustedCodec):
    """For a turn's own script, which also sees the conversation and `state`."""

    immediate: ClassVar[Mapping[str, Immediate]] = {
        **Codec.immediate,
        **UntrustedCodec.immediate,
        "state": lambda codec, _number, changes, is_finishing: codec.state.write(changes, is_finishing),
        "emit": lambda codec, _number, payload, _: host.emit(codec.turn, payload),
        "log": lambda codec, _number, payload, _: host.write_log(codec.turn, payload),
    }

    def __init__(self, turn: OpenTurn, started: StartScript, scope: str) -> None:
        super().__init__(turn, started, scope)
        # These come from here and not from the options, because an open turn outlives a change of script.
        self.handlers = {**self.handlers, **host.EFFECTS, **ModelCalls(self.handlers["llm"]).effects}
        self.state = ScriptState(turn)
        self._start |= {"source": started.script.source, "filename": started.script.filename, "turn": turn.id}
        if turn.log.request.function == "chat":
            self._start["args"] = [show(turn.log.staged[turn.id])]

    def conclude(self, kind: str, value: Json, errors: Mapping[int, Error]) -> Json:
        value = super().conclude(kind, value, errors)
        self.state.keep()
        return value

    def _read_message(self, given: Json) -> tuple[JsonObject, JsonObject | None]:
        return read_message(cast(TurnView, self.turn), given)

    def _batch(self, inputs: list[Any], is_first: bool, mark: bytes | None) -> list[Any]:
        batch: list[Any] = [("start", self._start | {"state": self.state.begin()})] if is_first else []
        if changes := self.state.news(None if mark is None else int.from_bytes(mark)):
            batch.append(("state", changes))
        for given in inputs:
            if isinstance(given, str):
                request = self._joining(given)
                batch.append((request.mode, show(request.message())))
            elif isinstance(result := self.turn.results[str(given)], Message):
                batch.append(("result", given, show(result)))
            else:
                batch.append(self._input(given))
        return batch

    def _check(self, effects: Effects) -> None:
        super()._check(effects)
        if effects and effects[-1][1] == "history" and "history" not in self._start:
            # The step is thrown away, and the turn replays in a context that has the history from the start.
            earlier = self.turn.history.messages[: self.turn.log.start_length]
            self._start["history"] = [show(message) for message in earlier]
            raise ContextLost

    def _seal_step(self) -> bytes:
        self.state.yield_to_tools()
        return self.state.shown.to_bytes(4)
