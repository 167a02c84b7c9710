"""A turn's log, read as the calls that it made. The journal holds no spans, so they cost a turn nothing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.actors.features.children import ASKED
from greenroom.actors.features.timeline.calls import (
    Settled,
    attempts_of,
    by_number,
    node_names,
    questions_of,
    reply_in,
    shown_input,
)
from greenroom.actors.journal.reading import PastTurn
from greenroom.actors.journal.turn_log import Failure, Request, TurnLog
from greenroom.handlers.playback import FAILURE
from greenroom.handlers.tools.call import CALL
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Record, encode
from greenroom.protocol.replies import Decision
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
    stop: str | None
    """Why its model's last reply ended: `end`, `tool_calls`, `length` or `refusal`."""


class Span(_Timed, frozen=True):
    """A model call, tool call, node or request to another agent. Its `id` is the one that its events have."""

    kind: SpanKind
    name: str
    parent: str | None
    """The id of the span that it ran inside, such as a subgraph's."""
    agent: str | None
    """The agent that did the work, if that was another."""
    failures: tuple[str, ...]
    """Why each try that was repeated, or each of a model's, failed."""
    decisions: tuple[Decision, ...]
    """How its questions were settled."""


class TimedTurn(_Timed, frozen=True):
    """A turn, with its spans in the order that they were asked for."""

    function: str
    input: str
    """The start of the message, or of the arguments as JSON, as guards let it through. Otherwise it is empty."""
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
    stop: str | None = None
    decisions: tuple[Decision, ...] = ()
    usage: list[ModelCall] = field(default_factory=list)


def timed(past: PastTurn, settled: Settled, drafts: Iterable[str], now: float) -> TimedTurn:
    """`drafts` are the ids of the replies that models are writing now, of which there is no record yet."""
    log, ended, request = past.log, past.ended, past.log.request
    turn = _Timing(log.steps[""][0][0] if "" in log.steps else 0, usage=log.usage)
    turn.end = round((ended.timestamp if ended else now) * 1000) - request.time
    turn.status = ended.status if ended else "running" if log.questions is None else "paused"
    turn.error = ended.output[1] if ended and ended.status == "failed" else None
    effects = _Effects(log)
    effects.read([draft.partition(".")[2] for draft in drafts if draft.startswith(request.id)], settled)
    spans = []
    for key in sorted(effects.found, key=by_number):
        effect, outer = effects.found[key], key.rpartition(".")[0]
        if effect.end is None:
            effect.end, effect.status = turn.end, "cancelled" if turn.status == "done" else turn.status
        if effect.kind is not None:
            name = effect.name or (effect.usage[-1].model if effect.usage else None) or "model"
            parent = f"{request.id}.{outer}" if outer else None
            failures = tuple(text for note, text in log.notes.get(key, {}).items() if note.startswith(FAILURE))
            measured = _measure(request, effect)
            measured.update(failures=failures, decisions=effect.decisions)
            turn.stop = effect.stop or turn.stop
            spans.append(
                Span(f"{request.id}.{key}", kind=effect.kind, name=name, parent=parent, agent=effect.agent, **measured)
            )
    shown = shown_input(past)
    given = "" if shown is None else text_of(shown) if request.function == "chat" else encode(shown).decode()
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
        "stop": timing.stop,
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

    def read(self, drafts: list[str], settled: Settled) -> None:
        log = self._log
        for key, name in node_names(log).items():
            effect = self._at(key)
            effect.kind, effect.name = "node", name
        for key, notes in log.notes.items():
            effect = self._at(key)
            if CALL in notes:
                effect.kind, effect.name = "tool", notes[CALL][0]
            if ASKED in notes:
                effect.agent, effect.name = notes[ASKED][0], effect.name or notes[ASKED][0]
                effect.kind = "node" if effect.kind == "node" else "agent"
        for key, question_id in questions_of(log):
            if question_id in settled:
                self._at(key).decisions += (settled[question_id][1],)
        for key, result in log.results.items():
            self._read_result(key, result)
        attempts = attempts_of(log, drafts)
        for key, (*_, last) in attempts.items():
            reply = reply_in(result) if isinstance(result := log.results.get(key), Message) else last.reply
            self._at(key).stop = reply["stop"] if reply and "cancelled" not in reply else None
        models = [*attempts]
        for spender, call in zip(log.spenders, log.usage, strict=True):
            if spender:
                self._at(spender).usage.append(call)
                models.append(spender)
        for key in models:
            effect = self._at(key)
            effect.kind = effect.kind or "model"

    def _at(self, key: str) -> _Timing:
        """Staged messages and notes on the whole turn have keys too, and are not effects."""
        number = key.rpartition(".")[2]
        if key not in self.found and number.isdecimal() and (steps := self._asking.get(key.removesuffix(number))):
            self.found[key] = _Timing(steps[bisect_left(steps, (int(number), 0), hi=len(steps) - 1)][1])
        return self.found.get(key) or _Timing(0)

    def _read_result(self, key: str, result: object) -> None:
        effect = self._at(key)
        effect.end = self._log.result_times[key]
        if isinstance(result, Failure):
            effect.status, effect.error = "failed", result.message
        elif isinstance(result, Message) and result.body.get("is_error"):
            effect.status, effect.error = "failed", text_of(result.body["content"])
        elif isinstance(result, Message) and result.mark("cancelled"):
            effect.status = "cancelled"
