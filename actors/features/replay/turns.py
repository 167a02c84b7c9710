"""A finished turn as plain data: what it began from, the calls that it made, and what it left."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from greenroom.actors.features.timeline.calls import (
    RecordedCall,
    Settled,
    attempts_of,
    calls_of,
    children_of,
    shown_input,
)
from greenroom.actors.journal.paths import patches_between
from greenroom.actors.journal.reading import PastTurn
from greenroom.actors.journal.turn_log import Attempt, Request, TurnLog
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Version
from greenroom.protocol.data import Json, JsonObject, decode

Changed = dict[str, list[Json]]
"""By key, a list that holds the new value, or nothing if the key is gone."""

_INTERRUPTIONS = ("AgentStopped", "AgentCrashed", "RecoveryError")
_KEPT_SETTINGS = ("function", "mode", "context", "window", "marks", "overrides")


class RecordedChange(msgspec.Struct, omit_defaults=True):
    """What happened to a conversation, in a turn or between two."""

    keep: int | None = None
    """How many messages stayed, unless they all did."""
    messages: list[Message] = []
    state: Changed = {}
    private: Changed = {}


class RecordedInput(msgspec.Struct, omit_defaults=True):
    id: str
    content: Json
    """As turn middleware let it through, or `None` if it never did."""
    settings: JsonObject = {}
    before: int | None = None
    """For a message that joined a turn, the effect whose result came next. It is 0 if it was there at the start."""
    is_rewritten: bool = False
    """Whether turn middleware changed it."""


class RecordedTurn(msgspec.Struct, omit_defaults=True):
    input: RecordedInput
    status: str
    reply: str | None = None
    output: Json = None
    error: list[str] | None = None
    again: JsonObject | None = None
    is_old: bool = False
    """Whether it ran before prompts were kept."""
    before: RecordedChange | None = None
    """What was done to the conversation since the turn before."""
    joined: list[RecordedInput] = []
    calls: list[RecordedCall] = []
    children: dict[str, RecordedTurn] = {}
    """By the key of the call that started each."""
    clock: dict[str, list[int]] = {}
    """By scope, the time that a user's script or a model's code saw in each step."""
    added: RecordedChange = msgspec.field(default_factory=RecordedChange)

    @property
    def was_interrupted(self) -> bool:
        """Whether something from outside ended it, so that it has no ending to compare."""
        return self.status == "cancelled" or (self.error is not None and self.error[0] in _INTERRUPTIONS)


class Transcriber:
    """Give it a conversation's finished turns in order. `texts` must have the shared ones that their prompts use."""

    def __init__(self, read_prompt: Callable[[Attempt, History, Mapping[bytes, Any]], JsonObject | None]) -> None:
        self.texts: dict[bytes, Any] = {}
        self._read_prompt = read_prompt
        self._last: PastTurn | None = None

    def transcribe(self, turn: PastTurn, settled: Settled) -> RecordedTurn:
        recorded = self.alone(turn, settled)
        last, self._last, log = self._last, turn, turn.log
        before = _change_of_state(last.state if last else None, log.start_state)
        kept = last.length if last else 0
        if last is not None and last.history is not turn.history:
            pairs = zip(last.history.messages[:kept], turn.history.messages[: log.start_length], strict=False)
            before.keep = kept = shared_length(pairs)
        before.messages = turn.history.messages[kept : log.start_length]
        recorded.before = None if before == RecordedChange() else before
        return recorded

    def alone(self, turn: PastTurn, settled: Settled) -> RecordedTurn:
        log, ended = turn.log, turn.ended
        assert ended is not None
        self.texts |= log.texts
        added = _change_of_state(log.start_state, turn.state)
        added.messages = turn.history.messages[log.start_length : turn.length]
        has_failed = ended.status == "failed"
        return RecordedTurn(
            _input(log.request, shown_input(turn)),
            ended.status,
            None if ended.message is None else whole_text(ended.message),
            None if has_failed or ended.message else ended.output,
            ended.output if has_failed else None,
            None if log.request.again is None else {"continues": True} if log.continues else {},
            log.frame is None and not log.attempts and bool(attempts_of(log)),
            joined=[_input(each, each.final_input, _next_result(log, each.id)) for each in log.joined],
            calls=calls_of(turn, settled, lambda attempt, history: self._read_prompt(attempt, history, self.texts)),
            children={key: self.alone(child, settled) for key, child in children_of(log).items() if child.ended},
            clock={
                scope: [log.request.time + step[0] for step in steps]
                for scope, steps in log.steps.items()
                if steps[0][1] and type(steps[0][1][-1]) is bytes  # Only these are shown the time.
            },
            added=added,
        )


def shared_length(pairs: Iterable[tuple[object, object]]) -> int:
    """How many pairs are equal before the first that is not."""
    count = 0
    for one, other in pairs:
        if one is not other and one != other:
            break
        count += 1
    return count


def _input(request: Request, content: Json, before: int | None = None) -> RecordedInput:
    settings = request.settings() or {}
    kept = {name: settings[name] for name in _KEPT_SETTINGS if name in settings}
    return RecordedInput(request.id, content, kept, before, request.final_input != request.input)


def _next_result(log: TurnLog, request_id: str) -> int | None:
    steps = [step[1] for step in log.steps.get("", ())]
    place = next((place for place, inputs in enumerate(steps) if request_id in inputs), None)
    if not place:
        return place
    return next((given for inputs in steps[place:] for given in inputs if type(given) is int), None)


def _change_of_state(old: Version, new: Version) -> RecordedChange:
    change = RecordedChange()
    for _, private, patch in patches_between(old, new):
        for key, value in patch.items():
            target = change.private if private else change.state
            target[key] = [] if value is None else [value if private else decode(value)]
    return change
