"""The boundary with code that is not Greenroom's own. Nothing that it sends is believed, prelude or no prelude.

The session has checked that its output is a list of effects, numbered in order. Handlers check their payloads.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from greenroom.actors.guests.state import GuestState
from greenroom.actors.journal import questions
from greenroom.actors.journal.turn_log import Failure
from greenroom.actors.turns import script_io
from greenroom.agent_scripts import Script
from greenroom.handlers.effect import Effect, Handler
from greenroom.handlers.features.scripts import host
from greenroom.handlers.features.scripts.messages import show
from greenroom.handlers.features.scripts.model import ModelCalls
from greenroom.handlers.features.scripts.timers import Timers
from greenroom.jsruntime import ContextLost, Session
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, decode, encode
from greenroom.protocol.errors import Error, RecoveryError, ScriptError, ToolError, rebuild

if TYPE_CHECKING:
    from greenroom.actors.turns.turn import Turn

_DIGEST_BYTES = 16
_MAX_FAILURE_CHARS = 16_000

Effects = list[list[Any]]


class Guest:
    """Code that sees only its `start`, and can ask only for timers and its `handlers`.

    Each step's record ends with a seal: a digest of what the step asked for, then the state that it was shown.
    So a script that asks for something else when it is replayed cannot inherit an approval or a result.
    """

    def __init__(self, turn: Turn, handlers: Mapping[str, Handler], start: JsonObject, scope: str) -> None:
        self._turn = turn
        self._scope = scope
        self._start = start | {"seed": hashlib.sha256(f"{turn.id}.{scope}".encode()).hexdigest()[:32]}
        timers = Timers(scope)
        self.handlers: dict[str, Handler] = {**handlers, "sleep": timers.sleep}
        self.immediate: dict[str, script_io.Immediate] = {"wake": lambda _turn, _number, timer, _: timers.wake(timer)}

    async def step(self, session: Session, at: int, inputs: list[Any], first: bool) -> tuple[Effects, list[Any]]:
        """Take a new step. Returns its effects, and the inputs to record."""
        effects = await self._feed(session, at, inputs, first, None)
        return effects, [*inputs, self._digest(effects) + self._mark()]

    async def replay(self, session: Session, at: int, recorded: list[Any], first: bool) -> Effects:
        *inputs, seal = recorded
        effects = await self._feed(session, at, inputs, first, seal[_DIGEST_BYTES:])
        if self._digest(effects) != seal[:_DIGEST_BYTES]:
            raise RecoveryError("the script did not repeat itself when its turn was replayed, so it cannot go on")
        return effects

    def conclude(self, kind: str, value: Json, errors: Mapping[int, Error]) -> Json:
        """The value that the script ended with, or else raise its error."""
        if kind == "done":
            return value
        number = value.get("effect")
        failure = self._turn.results.get(f"{self._scope}{number}")
        cause = None
        if isinstance(failure, Failure):
            cause = errors.get(number) or rebuild(failure.kind, failure.message)
            if not isinstance(cause, ToolError | ScriptError):  # Such as a model's, which callers catch by its class.
                raise cause
        raise ScriptError(value["message"][:_MAX_FAILURE_CHARS]) from cause

    def blame(self, error: Exception) -> Error:
        """A handler that a payload has tripped up must not take the actor with it."""
        if isinstance(error, Error):
            return error
        refused = ScriptError(f"the host could not serve the script's request ({type(error).__name__})")
        refused.__cause__ = error
        return refused

    async def withdraw(self, abandoned: list[Effect]) -> None:
        """Take back the questions of effects that the script has left behind."""
        turn = self._turn
        if ids := questions.noted(effect.notes for effect in abandoned):
            await turn.commit()
            asked = await questions.open_among(turn.journal.store, turn.root, ids)
            await questions.withdraw(turn.journal.store, asked, "its script ended", turn.clock.now())

    def _batch(self, inputs: list[Any], first: bool, mark: bytes | None) -> list[Any]:
        batch = [script_io.to_input(self._turn, self._scope, given) for given in inputs]
        return [("start", self._start), *batch] if first else batch

    def _mark(self) -> bytes:
        return b""

    async def _feed(self, session: Session, at: int, inputs: list[Any], first: bool, mark: bytes | None) -> Effects:
        """`mark` is the end of the step's seal, if the step is being replayed."""
        text = encode((self._turn.log.request.time + at, self._batch(inputs, first, mark))).decode()
        effects: Effects = decode(await session.feed(text, recorded=mark is not None))
        if any(effect[1] == "checkpoint" for effect in effects):
            raise ScriptError("only the built-in loops can make a checkpoint")
        return effects

    def _digest(self, effects: Effects) -> bytes:
        asked = [effect[:2] if effect[1] == "fail" else effect for effect in effects if effect[1] not in self.immediate]
        return hashlib.blake2b(encode(asked), digest_size=_DIGEST_BYTES).digest()


class UserScript(Guest):
    """A turn's own script, which also sees the conversation and `state`."""

    def __init__(self, turn: Turn, script: Script, handlers: Mapping[str, Handler], start: JsonObject) -> None:
        # These come from here and not from the options, because an open turn outlives a change of script.
        super().__init__(turn, {**handlers, **host.EFFECTS, **ModelCalls(handlers["llm"]).effects}, start, "")
        self._state = GuestState(turn)
        self._start |= {"source": script.source, "filename": script.filename, "turn": turn.id}
        if turn.log.request.function == "chat":
            self._start["args"] = [show(turn.log.staged[turn.id])]
        self.immediate |= {
            "append": script_io.append,
            "state": lambda _turn, _number, changes, finishing: self._state.write(changes, finishing),
            "emit": lambda turn, _number, payload, _: host.emit(turn, payload),
            "log": lambda turn, _number, payload, _: host.write_log(turn, payload),
        }

    async def step(self, session: Session, at: int, inputs: list[Any], first: bool) -> tuple[Effects, list[Any]]:
        taken = await super().step(session, at, inputs, first)
        self._state.yield_to_tools()
        return taken

    def conclude(self, kind: str, value: Json, errors: Mapping[int, Error]) -> Json:
        value = super().conclude(kind, value, errors)
        self._state.keep()
        return value

    def _batch(self, inputs: list[Any], first: bool, mark: bytes | None) -> list[Any]:
        turn = self._turn
        batch: list[Any] = [("start", self._start | {"state": self._state.begin()})] if first else []
        if changes := self._state.news(None if mark is None else int.from_bytes(mark)):
            batch.append(("state", changes))
        for given in inputs:
            if isinstance(given, str):
                request = script_io.joining_request(turn, given)
                batch.append((request.mode, show(request.message())))
            elif isinstance(result := turn.results[str(given)], Message):
                batch.append(("result", given, show(result)))
            else:
                batch.append(script_io.to_input(turn, "", given))
        return batch

    def _mark(self) -> bytes:
        return self._state.shown.to_bytes(4)

    async def _feed(self, session: Session, at: int, inputs: list[Any], first: bool, mark: bytes | None) -> Effects:
        effects = await super()._feed(session, at, inputs, first, mark)
        if effects and effects[-1][1] == "history" and "history" not in self._start:
            # The step is thrown away, and the turn replays in a context that has the history from the start.
            earlier = self._turn.history.messages[: self._turn.log.start_length]
            self._start["history"] = [show(message) for message in earlier]
            raise ContextLost
        return effects


def admit(turn: Turn, script: Script, handlers: Mapping[str, Handler], start: JsonObject, scope: str) -> Guest:
    """A nested script gets nothing of the conversation."""
    return Guest(turn, handlers, start, scope) if scope else UserScript(turn, script, handlers, start)
