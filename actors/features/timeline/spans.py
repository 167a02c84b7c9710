"""A turn's log, read as the calls that it made. The journal holds no spans, so they cost a turn nothing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.actors.features.children import ASKED
from greenroom.actors.journal.turn_log import Checkpoint, Ended, Failure, Request, TurnLog
from greenroom.handlers.tools.call import CALL
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Record, encode
from greenroom.protocol.errors import ModelError, rebuild
from greenroom.protocol.usage import ModelCall, Usage

SpanKind = Literal["model", "tool", "node", "agent"]
SpanStatus = Literal["running", "paused", "done", "failed", "cancelled"]

_PREVIEW_CHARS = 500


class _Timed(Record, frozen=True):
    id: str
    start: float
    """In seconds since the epoch."""
    duration: float
    """In seconds, so far. It includes any wait for a person."""
    status: SpanStatus
    error: str | None
    input_tokens: int
    output_tokens: int
    cost: float | None
    """As `Usage.cost`."""


class Span(_Timed, frozen=True):
    """A model call, tool call, node or request to another agent. Its `id` is the one that its events have."""

    kind: SpanKind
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
class _Timing:
    """What a turn's log shows of one effect. Times are the journal's: milliseconds since the request was accepted."""

    start: int
    end: int | None = None
    status: SpanStatus = "done"
    kind: SpanKind | None = None
    """It becomes a span only if this comes to light."""
    name: str = ""
    agent: str | None = None
    error: str | None = None
    usage: list[ModelCall] = field(default_factory=list)


def timed(log: TurnLog, ended: Ended | None, drafts: Iterable[str], now: float) -> TimedTurn:
    """`drafts` are the ids of the replies that models are writing now, of which there is no record yet."""
    request = log.request
    turn = _Timing(log.steps[""][0][0] if "" in log.steps else 0, usage=log.usage)
    turn.end = round((ended.timestamp if ended else now) * 1000) - request.time
    turn.status = ended.status if ended else "running" if log.questions is None else "paused"
    turn.error = ended.output[1] if ended and ended.status == "failed" else None
    effects = _Effects(log)
    effects.read([draft.partition(".")[2] for draft in drafts if draft.startswith(request.id)])
    spans = []
    for key in sorted(effects.found, key=lambda key: [int(part) for part in key.split(".")]):
        effect, outer = effects.found[key], key.rpartition(".")[0]
        if effect.end is None:
            effect.end, effect.status = turn.end, "cancelled" if turn.status == "done" else turn.status
        if effect.kind is not None:
            name = effect.name or (effect.usage[-1].model if effect.usage else None) or "model"
            parent = f"{request.id}.{outer}" if outer else None
            measured = _measure(request, effect)
            spans.append(
                Span(f"{request.id}.{key}", kind=effect.kind, name=name, parent=parent, agent=effect.agent, **measured)
            )
    given = text_of(request.input) if request.function == "chat" else encode(request.input).decode()
    measured = _measure(request, turn)
    return TimedTurn(
        request.id, function=request.function, input=given[:_PREVIEW_CHARS], spans=tuple(spans), **measured
    )


def _measure(request: Request, timing: _Timing) -> dict[str, Any]:
    usage = Usage.of(timing.usage)
    return {
        "start": (request.time + timing.start) / 1000,
        "duration": max(0, (timing.end or 0) - timing.start) / 1000,
        "status": timing.status,
        "error": timing.error and timing.error[:_PREVIEW_CHARS],
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }


class _Effects:
    """Works out what each effect of a turn was."""

    def __init__(self, log: TurnLog) -> None:
        self._log = log
        self.found: dict[str, _Timing] = {}
        self._asking = {
            scope: [
                (step[2] if step[2:] else -1, step[0]) for step in steps if step is steps[0] or not step[2:] or step[2]
            ]
            for scope, steps in log.steps.items()
        }
        """By scope, the highest effect number after each step that asked for any, and the step's time."""

    def read(self, drafts: list[str]) -> None:
        log = self._log
        for scope, checkpoints in log.checkpoints.items():
            for checkpoint in checkpoints:
                self._name_nodes(scope, checkpoint)
        for key, notes in log.notes.items():
            effect = self._at(key)
            if CALL in notes:
                effect.kind, effect.name = "tool", notes[CALL][0]
            if ASKED in notes:
                effect.agent, effect.name = notes[ASKED][0], effect.name or notes[ASKED][0]
                effect.kind = "node" if effect.kind == "node" else "agent"
        fed = {f"{scope}{given}" for scope, steps in log.steps.items() for step in steps for given in step[1]}
        models = [key for key, result in log.results.items() if self._read_result(key, result, key in fed)]
        for spender, call in zip(log.spenders, log.usage, strict=True):
            if spender:
                self._at(spender).usage.append(call)
                models.append(spender)
        for key in (*models, *drafts):
            effect = self._at(key)
            effect.kind = effect.kind or "model"

    def _at(self, key: str) -> _Timing:
        """Staged messages and notes on the whole turn have keys too, and are not effects."""
        number = key.rpartition(".")[2]
        if key not in self.found and number.isdecimal() and (steps := self._asking.get(key.removesuffix(number))):
            self.found[key] = _Timing(steps[bisect_left(steps, (int(number), 0), hi=len(steps) - 1)][1])
        return self.found.get(key) or _Timing(0)

    def _name_nodes(self, scope: str, checkpoint: Checkpoint) -> None:
        """A graph's checkpoint names the nodes of its next step, which take the next numbers."""
        outer, position = self._at(scope.removesuffix(".")), checkpoint.value
        for offset, (name, *_) in enumerate(position.get("tasks", ()) if isinstance(position, dict) else (), 1):
            effect = self._at(f"{scope}{checkpoint.number + offset}")
            effect.kind, effect.name = "node", f"{outer.name}/{name}" if scope else name

    def _read_result(self, key: str, result: object, was_fed: bool) -> bool:
        """Returns whether it shows the effect to be a model call."""
        effect = self._at(key)
        effect.end = self._log.result_times[key]
        if isinstance(result, Failure):
            effect.status, effect.error = "failed", result.message
            return isinstance(rebuild(result.kind, result.message), ModelError)
        if not isinstance(result, Message):
            return False
        if result.body.get("is_error"):
            effect.status, effect.error = "failed", text_of(result.body["content"])
        elif result.mark("cancelled"):
            effect.status = "cancelled"
            return True
        return was_fed and result.body["role"] == "assistant"  # A message that a script writes is never fed to it.
