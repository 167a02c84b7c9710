"""A turn's records, read as the calls that it made. The journal holds no spans, so they cost a turn nothing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.actors.delegation import ASKED
from greenroom.actors.journal import records
from greenroom.actors.journal.turn_log import Request
from greenroom.handlers.tools.call import CALL
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.data import Record, encode
from greenroom.protocol.errors import ModelError, rebuild
from greenroom.protocol.usage import ModelCall, Usage

Kind = Literal["model", "tool", "node", "agent"]
Status = Literal["running", "paused", "done", "failed", "cancelled"]

_PREVIEW_CHARS = 500


class _Timed(Record, frozen=True):
    id: str
    start: float
    """In seconds since the epoch."""
    duration: float
    """In seconds, so far. It includes any wait for a person."""
    status: Status
    error: str | None
    input_tokens: int
    output_tokens: int
    cost: float | None
    """As `Usage.cost`."""


class Span(_Timed, frozen=True):
    """A model call, tool call, node or request to another agent. Its `id` is the one that its events have."""

    kind: Kind
    name: str
    parent: str | None
    """The id of the span that it ran inside, such as a subgraph's."""
    agent: str | None
    """The agent that did the work, if that was another."""


class TimedTurn(_Timed, frozen=True):
    """A turn, with its spans in the order that they were asked for."""

    function: str
    input: str
    """The start of the message, or of the arguments as JSON."""
    spans: tuple[Span, ...]


@dataclass(slots=True)
class _Effect:
    """What the records have shown of one effect so far. It becomes a span only if its kind comes to light."""

    start: int
    end: int | None = None
    status: Status = "done"
    kind: Kind | None = None
    name: str = ""
    agent: str | None = None
    error: str | None = None
    is_reply: bool = False
    usage: list[ModelCall] = field(default_factory=list)


class TurnReader:
    """Takes one turn's records in order. Times are the journal's: milliseconds since the request was accepted."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._effects: dict[str, _Effect] = {}
        self._stepped: dict[str, list[tuple[int, int]]] = {}
        """By scope, the highest effect number after each step that asked for any, and the step's time."""
        self._turn = _Effect(0, status="running")

    def read(self, own: Iterable[records.Record], drafts: Iterable[str], now: float) -> TimedTurn:
        """`drafts` are the ids of the replies that models are writing now, of which there is no record yet."""
        request, turn = self._request, self._turn
        for record in own:
            if reader := _READERS.get(record[0]):
                reader(self, *record[1:])
        for draft in drafts:
            turn_id, _, key = draft.partition(".")
            if turn_id == request.id and self._is_effect(key):
                self._is_model(key)
        if turn.end is None:
            turn.end = int(now * 1000) - request.time
        given = text_of(request.input) if request.function == "chat" else encode(request.input).decode()
        return TimedTurn(
            id=request.id,
            function=request.function,
            input=given[:_PREVIEW_CHARS],
            spans=tuple(self._spans()),
            **self._measure(turn),
        )

    def _spans(self) -> list[Span]:
        turn, turn_id = self._turn, self._request.id
        spans = []
        for key in sorted(self._effects, key=lambda key: [int(part) for part in key.split(".")]):
            effect, outer = self._effects[key], key.rpartition(".")[0]
            if effect.kind is None:
                continue
            if effect.end is None:
                effect.end, effect.status = turn.end, "cancelled" if turn.status == "done" else turn.status
            model = effect.usage[-1].model if effect.usage else None
            spans.append(
                Span(
                    id=f"{turn_id}.{key}",
                    kind=effect.kind,
                    name=effect.name or model or "model",
                    parent=f"{turn_id}.{outer}" if outer else None,
                    agent=effect.agent,
                    **self._measure(effect),
                )
            )
        return spans

    def _measure(self, effect: _Effect) -> dict[str, Any]:
        usage = Usage.of(effect.usage)
        return {
            "start": (self._request.time + effect.start) / 1000,
            "duration": max(0, (effect.end or 0) - effect.start) / 1000,
            "status": effect.status,
            "error": effect.error and effect.error[:_PREVIEW_CHARS],
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": usage.cost,
        }

    def _is_effect(self, key: str) -> bool:
        """Staged messages and notes on the whole turn have keys too."""
        number = key.rpartition(".")[2]
        return number.isdecimal() and key.removesuffix(number) in self._stepped

    def _effect(self, key: str) -> _Effect:
        if not self._is_effect(key):
            return _Effect(0)
        if key not in self._effects:
            scope = key.rstrip("0123456789")
            steps = self._stepped[scope]
            asking = bisect_left(steps, (int(key.removeprefix(scope)), 0), hi=len(steps) - 1)
            self._effects[key] = _Effect(steps[asking][1])
        return self._effects[key]

    def _is_model(self, key: str) -> None:
        effect = self._effect(key)
        effect.kind = effect.kind or "model"

    def _step(self, scope: str, at: int, inputs: list[Any], last: int = -1) -> None:
        numbers = [given for given in inputs if type(given) is int]
        if not self._stepped:
            self._turn.start = at
        if last or scope not in self._stepped:
            self._stepped.setdefault(scope, []).append((last, at))
        for key in (f"{scope}{number}" for number in numbers):
            if self._effect(key).is_reply:  # A message that a script writes is staged too, but never fed to it.
                self._is_model(key)

    def _checkpoint(self, scope: str, number: int, position: Any) -> None:
        """A graph's checkpoint names the nodes of its next step, which take the next numbers."""
        outer = self._effect(scope.removesuffix("."))
        for offset, (name, *_) in enumerate(position.get("tasks", ()) if isinstance(position, dict) else (), 1):
            effect = self._effect(f"{scope}{number + offset}")
            effect.kind, effect.name = "node", f"{outer.name}/{name}" if scope else name

    def _note(self, key: str, name: str, value: Any) -> None:
        effect = self._effect(key)
        if name == CALL:
            effect.kind, effect.name = "tool", value[0]
        elif name == ASKED:
            effect.agent, effect.name = value[0], effect.name or value[0]
            effect.kind = "node" if effect.kind == "node" else "agent"

    def _usage(self, *fields: Any) -> None:
        self._turn.usage.append(call := ModelCall(*fields[:6]))
        if key := fields[6] if len(fields) > 6 else None:
            self._effect(key).usage.append(call)
            self._is_model(key)

    def _result(self, key: str, at: int, *_value: object) -> None:
        self._effect(key).end = at

    def _stage(self, key: str, at: int, body: Any, marks: Any) -> None:
        effect = self._effect(key)
        effect.end, effect.is_reply = at, body["role"] == "assistant"
        if body.get("is_error"):
            effect.status, effect.error = "failed", text_of(body["content"])
        elif marks and marks.get("cancelled"):
            effect.status = "cancelled"
            self._is_model(key)

    def _error(self, key: str, at: int, error: list[str]) -> None:
        effect = self._effect(key)
        effect.end, effect.status, effect.error = at, "failed", error[1]
        if isinstance(rebuild(*error), ModelError):
            self._is_model(key)

    def _pause(self, *_fields: object) -> None:
        self._turn.status = "paused"

    def _resume(self, _owner: bytes) -> None:
        self._turn.status = "running"

    def _end(self, _seq: int, at: int, status: Status, _key: str | None, output: Any, _exclude: bool) -> None:
        self._turn.end, self._turn.status = at, status
        if status == "failed":
            self._turn.error = output[1]


_READERS: dict[int, Callable[..., None]] = {
    records.STEP: TurnReader._step,
    records.CHECKPOINT: TurnReader._checkpoint,
    records.NOTE: TurnReader._note,
    records.USAGE: TurnReader._usage,
    records.RESULT: TurnReader._result,
    records.HOLD: TurnReader._result,
    records.STAGE: TurnReader._stage,
    records.ERROR: TurnReader._error,
    records.PAUSE: TurnReader._pause,
    records.RESUME: TurnReader._resume,
    records.END: TurnReader._end,
}
