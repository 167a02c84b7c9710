"""One script at work: feed it inputs, collect the effects that it asks for, and record both."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from greenroom.actors.agent.messages import StartScript
from greenroom.actors.journal.records import CHECKPOINT, ERROR, HOLD, RESULT, STAGE, STEP
from greenroom.actors.journal.turn_log import Step
from greenroom.actors.turn.codec import Codec
from greenroom.handlers.concurrency.clock import Timer
from greenroom.handlers.effect import Held
from greenroom.jsruntime import ContextLost, Session
from greenroom.protocol.conversation.empty import EMPTY, with_item
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json
from greenroom.protocol.errors import Error, LimitExceeded, RecoveryError, ScriptError, StoreError, to_stored

_FATAL = (LimitExceeded, RecoveryError, StoreError)
"""Errors that end the run without the script seeing them."""

Requests = dict[int, tuple[str, Json, int]]
"""By number, each effect's kind, its payload, and its place among the script's effects of that kind."""


class ScriptRun:
    """A script always starts by replaying its recorded steps, of which a new one has none.

    So a pause, a crash and a lost context need no code of their own.
    """

    result: Any = None
    """Once it has ended, its value or its exception."""
    awaited: Timer | None = None
    """What will post the `Stepped` message that is on its way, if one is."""
    _lost: Session | None = None
    _errors: dict[int, Error] = EMPTY
    _step: Step
    """The step that the script is taking, or took last."""
    _to_replay: list[Step]
    """The recorded steps that its session has yet to take, the next one last."""
    _asked: Requests
    """What the script has asked for, and nobody has been told to serve."""
    _counts: dict[str, int]

    def __init__(self, started: StartScript, codec: Codec) -> None:
        self.started = started
        self.codec = codec
        self.has_ended = False
        self.serving: set[int] = set()
        """The effects whose handlers run."""
        self._session: Session | None = None
        self._ready: list[Any] = []
        """Inputs that the script has not seen: effect numbers, and the ids of joining requests."""

    def give(self, request_id: str) -> None:
        """Queue a steering or follow-up message, unless a recorded step has it."""
        if request_id not in self.codec.turn.log.staged:
            self._ready.append(request_id)

    def record(self, number: int, key: str, result: object) -> None:
        """Record what a handler returned or raised, and queue it for the script."""
        self.serving.remove(number)
        turn = self.codec.turn
        if type(result) is Message:
            turn.journal.add((STAGE, key, turn.elapsed(), result.body, result.marks))
        elif type(result) is Held:
            turn.journal.add((HOLD, key, turn.elapsed(), result.value, result.shown))
        elif not isinstance(result, Exception):
            turn.journal.add((RESULT, key, turn.elapsed(), result))
        elif isinstance(error := self.codec.blame(result), Error) and not isinstance(error, _FATAL):
            self._errors = with_item(self._errors, number, error)
            turn.journal.add((ERROR, key, turn.elapsed(), to_stored(error)))
        else:
            return self._end(error)
        self._ready.append(number)

    def advance(self, answer: str | Exception | None) -> Callable[[], Awaitable[str]] | None:
        """Step until the script waits. A step that a worker must take is returned: call again with its answer."""
        while not self.has_ended:
            try:
                if answer is not None:
                    self._take(answer)
                elif self._ready or self._session is None or self._to_replay:
                    if not isinstance(fed := self._feed(), str):
                        return fed
                    self._take(fed)
                elif self._asked or self.serving:
                    break
                else:
                    raise ScriptError("the script waits for a promise that can never settle")
            except ContextLost:
                self._lost = self._session
                self.close()
            except Exception as error:
                self._end(error)
            answer = None
        return None

    def take_requests(self) -> Requests:
        """The effects to start now."""
        if self._to_replay:
            return {}  # A later recorded step may hold their results.
        asked, self._asked = self._asked, {}
        self.serving.update(asked)
        return asked

    def close(self) -> None:
        if self.awaited is not None:
            self.awaited.cancel()
        if self._session is not None:
            self._session.close()
            self._session = None

    def _end(self, result: object) -> None:
        self.has_ended, self.result = True, result

    def _feed(self) -> str | Callable[[], Awaitable[str]]:
        codec, turn, is_first = self.codec, self.codec.turn, self._session is None
        if self._session is None:
            started, self._asked, self._counts = self.started, {}, {}
            self._to_replay = turn.log.steps_to_replay(codec.scope)
            limits = turn.options.limits
            self._session = turn.ports.engines.open(started.script, limits, started.trusted, self._lost, turn.agent)
        if self._to_replay:
            self._step = self._to_replay[-1]
            return self._session.feed(codec.encode(self._step, is_first, True), recorded=True)
        at = turn.elapsed() if turn.playback is None else turn.playback.time_of(codec.scope)
        self._step = at, self._ready.copy()
        return self._session.feed(codec.encode(self._step, is_first, False))

    def _take(self, answer: str | Exception) -> None:
        """Act on a step's effects. A recorded step's immediate effects are in the journal already."""
        if not isinstance(answer, str):
            raise answer
        codec, turn, (at, inputs), is_recorded = self.codec, self.codec.turn, self._step, bool(self._to_replay)
        effects, to_record = codec.decode(answer, inputs, is_recorded)
        if is_recorded:
            self._to_replay.pop()
            for given in inputs:
                self._asked.pop(given, None)
        else:
            del self._ready[: len(inputs)]
            turn.journal.add((STEP, codec.scope, at, to_record, effects[-1][0] if effects else 0))
            if (most := turn.options.limits.effects) is not None and turn.log.effect_count > most:
                raise LimitExceeded(f"the script has reached Limits.effects={most}")
        for number, kind, payload in effects:
            if kind in codec.immediate:
                if not is_recorded:
                    codec.immediate[kind](codec, number, payload, effects[-1][1] == "done")
            elif kind in ("done", "fail"):
                return self._end(codec.conclude(kind, payload, self._errors))
            elif kind == "checkpoint":
                if not is_recorded:
                    self._checkpoint(number, payload)
            elif kind in codec.handlers or is_recorded:
                ordinal = self._counts[kind] = self._counts.get(kind, 0) + 1
                self._asked[number] = kind, payload, ordinal
            else:
                raise _not_offered(kind)
        if is_recorded and not self._to_replay:
            self._catch_up()

    def _checkpoint(self, number: int, value: Json) -> None:
        if self.serving or self._asked or any(type(given) is int for given in self._ready):
            raise ScriptError("host.checkpoint was called while an effect was outstanding")
        self.codec.turn.journal.add((CHECKPOINT, self.codec.scope, number, value))

    def _catch_up(self) -> None:
        """The replay is over. Of the effects that no step answered, some have results, and some are being served."""
        codec, known = self.codec, {*self.serving, *self._ready}
        for number, (kind, _, _) in list(self._asked.items()):
            if number not in known and f"{codec.scope}{number}" not in codec.turn.log.results:
                if kind not in codec.handlers:
                    raise _not_offered(kind)
                continue
            del self._asked[number]
            if number not in known:
                self._ready.append(number)


def _not_offered(kind: str) -> ScriptError:
    return ScriptError(f"the script asked for {kind!r:.40}, which this agent does not offer")
