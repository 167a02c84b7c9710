"""One script at work: feed it inputs, collect the effects that it asks for, and record both."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from greenroom.actors.agent.messages import StartScript
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import CHECKPOINT, ERROR, HOLD, RESULT, STAGE, STEP
from greenroom.actors.journal.turn_log import Step
from greenroom.actors.turn.codec import Codec
from greenroom.handlers.effect import Handler, Held
from greenroom.jsruntime import ContextLost, Engines, Session
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json
from greenroom.protocol.errors import Error, LimitExceeded, RecoveryError, ScriptError, StoreError, flatten
from greenroom.protocol.limits import Limits, over

_FATAL = (LimitExceeded, RecoveryError, StoreError)
"""Errors that end the run without the script seeing them."""

EffectRequest = tuple[int, Handler, Json, int]
"""An effect's number, its handler, its payload, and its place among the script's effects of that kind."""


class _Cancellable(Protocol):
    def cancel(self) -> object: ...


class ScriptRun:
    """A script always starts by replaying its recorded steps, of which a new one has none.

    So a pause, a crash and a lost context need no code of their own.
    """

    has_ended = False
    result: Any = None
    """Once it has ended, its value or its exception."""
    _lost: Session | None = None
    _awaited: _Cancellable | None = None

    def __init__(self, started: StartScript, codec: Codec, journal: Journal, engines: Engines) -> None:
        log = journal.conversation.turn
        assert log is not None
        self.started = started
        self.scope = codec.scope
        self._codec = codec
        self._journal = journal
        self._log = log
        self._engines = engines
        self._session: Session | None = None
        self._step: Step = (0, [])
        """The step that the script is taking, or took last."""
        self._to_replay: list[Step] = []
        """The recorded steps that its session has yet to take, the next one last."""
        self._ready: list[Any] = []
        """Inputs that the script has not seen: effect numbers, and the ids of joining requests."""
        self._asked: dict[int, tuple[str, Json, int]] = {}
        """What the script has asked for, and nobody has been told to serve."""
        self._serving: set[int] = set()
        self._counts: dict[str, int] = {}
        self._errors: dict[int, Error] = {}

    @property
    def is_stepping(self) -> bool:
        """Whether a `Stepped` message is on its way."""
        return self._awaited is not None

    @property
    def is_waiting(self) -> bool:
        """Whether any of its effects is being served."""
        return bool(self._serving)

    def wait_for(self, awaited: _Cancellable) -> None:
        self._awaited = awaited

    def give(self, request_id: str) -> None:
        """Queue a steering or follow-up message, unless a recorded step has it."""
        if request_id not in self._log.staged:
            self._ready.append(request_id)

    def record(self, number: int, key: str, result: object) -> None:
        """Record what a handler returned or raised, and queue it for the script."""
        self._serving.remove(number)
        at = self._codec.turn.elapsed()
        if type(result) is Message:
            self._journal.add((STAGE, key, at, result.body, result.marks))
        elif type(result) is Held:
            self._journal.add((HOLD, key, at, result.value, result.shown))
        elif not isinstance(result, Exception):
            self._journal.add((RESULT, key, at, result))
        elif isinstance(error := self._codec.blame(result), Error) and not isinstance(error, _FATAL):
            self._errors[number] = error
            self._journal.add((ERROR, key, at, flatten(error)))
        else:
            return self._end(error)
        self._ready.append(number)

    def advance(self, answer: str | Exception | None, limits: Limits) -> Callable[[], Awaitable[str]] | None:
        """Step until the script waits. A step that a worker must take is returned: call again with its answer."""
        if self.has_ended:
            return None
        self._awaited = None
        while True:
            try:
                if isinstance(answer, Exception):
                    raise answer
                if answer is not None:
                    self._take(answer, limits)
                if self.has_ended:
                    return None
                if not (self._ready or self._to_replay or self._session is None):
                    if not self._asked and not self._serving:
                        raise ScriptError("the script waits for a promise that can never settle")
                    return None
                fed = self._feed(limits)
                if not isinstance(fed, str):
                    return fed
                answer = fed
            except ContextLost:
                self._lost, answer = self._session, None
                self.close()
            except Exception as error:
                self._end(error)
                return None

    def take_requests(self) -> list[EffectRequest]:
        """The effects to start now."""
        if self._to_replay or not self._asked:
            return []  # A later recorded step may hold their results.
        asked, self._asked = self._asked, {}
        self._serving.update(asked)
        handlers = self._codec.handlers
        return [(number, handlers[kind], payload, ordinal) for number, (kind, payload, ordinal) in asked.items()]

    def close(self) -> None:
        session, self._session = self._session, None
        if self._awaited is not None:
            self._awaited.cancel()
        if session is not None:
            session.close()

    def _end(self, result: object) -> None:
        self.has_ended, self.result = True, result

    def _feed(self, limits: Limits) -> str | Callable[[], Awaitable[str]]:
        is_first = self._session is None
        if self._session is None:
            self._session = self._engines.open(
                self.started.script, limits, self.started.trusted, self._lost, self._journal.name
            )
            self._to_replay, self._asked, self._counts = self._log.steps_to_replay(self.scope)[::-1], {}, {}
        if is_recorded := bool(self._to_replay):
            self._step = self._to_replay[-1]
        else:
            turn = self._codec.turn
            at = turn.elapsed() if turn.playback is None else turn.playback.time_of(self.scope)
            self._step = at, self._ready.copy()
        return self._session.feed(self._codec.encode(self._step, is_first, is_recorded), recorded=is_recorded)

    def _take(self, answer: str, limits: Limits) -> None:
        """Act on a step's effects. A recorded step's immediate effects are in the journal already."""
        log, codec, (at, inputs) = self._log, self._codec, self._step
        is_recorded = bool(self._to_replay)
        effects, to_record = codec.decode(answer, inputs, is_recorded)
        if is_recorded:
            self._to_replay.pop()
            for given in inputs:
                self._asked.pop(given, None)
        else:
            del self._ready[: len(inputs)]
            self._journal.add((STEP, self.scope, at, to_record, effects[-1][0] if effects else 0))
            if over(log.effect_count, limits.effects):
                raise LimitExceeded(f"the script has reached Limits.effects={limits.effects}")
        for number, kind, payload in effects:
            if (act := codec.immediate.get(kind)) is not None:
                if not is_recorded:
                    act(codec, number, payload, effects[-1][1] == "done")
            elif kind == "done" or kind == "fail":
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
        if self._serving or self._asked or any(type(given) is int for given in self._ready):
            raise ScriptError("host.checkpoint was called while an effect was outstanding")
        self._journal.add((CHECKPOINT, self.scope, number, value))

    def _catch_up(self) -> None:
        """The replay is over. Of the effects that no step answered, some have results, and some are being served."""
        known = {*self._serving, *self._ready}
        for number, (kind, _, _) in list(self._asked.items()):
            if number not in known and f"{self.scope}{number}" not in self._log.results:
                if kind not in self._codec.handlers:
                    raise _not_offered(kind)
                continue
            del self._asked[number]
            if number not in known:
                self._ready.append(number)


def _not_offered(kind: str) -> ScriptError:
    return ScriptError(f"the script asked for {kind!r:.40}, which this agent does not offer")
