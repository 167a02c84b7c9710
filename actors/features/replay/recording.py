"""A recording is JSON Lines: a heading, then a line for each turn. A prompt holds only how it differs from the last."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.branches.lines import to_text
from greenroom.actors.features.replay.prompt_changes import Restorer, Shortener, unread_prompt
from greenroom.actors.features.replay.redaction import Redact, Redactor
from greenroom.actors.features.replay.turns import RecordedTurn, Transcriber
from greenroom.actors.features.timeline.calls import Settled, family
from greenroom.actors.features.timeline.timeline import decisions_in, records_so_far
from greenroom.actors.journal import prompts
from greenroom.actors.journal.reading import PastTurn, turns_in
from greenroom.handlers.concurrency.calling import call
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import UsageError

_FORMAT = 1
_TURNS_AT_ONCE = 50


class _Heading(msgspec.Struct):
    greenroom_recording: int
    agent: str


class _Spec(msgspec.Struct):
    name: str


class _ToolResult(msgspec.Struct):
    content: str | list[JsonObject]
    is_error: bool


class _NodeResult(msgspec.Struct):
    patches: list[JsonObject]
    goto: list[str]
    sends: list[tuple[str, Any]]


class _Answer(msgspec.Struct):
    content: str
    output: Any
    stop: str | None


_RESULTS: dict[str, Any] = {"tool": _ToolResult, "node": _NodeResult, "agent": _Answer, "model": JsonObject}
_read_turn = msgspec.json.Decoder(RecordedTurn).decode


async def record(address: AgentAddress) -> str:
    """An agent's finished turns, on every branch, in the order that they ran."""
    store, threads = address.ports.store, address.ports.threads
    finished = (turn for turn in turns_in(await records_so_far(address)) if turn.ended)
    transcriber, changes = Transcriber(unread_prompt), Shortener()
    lines = [encode(_Heading(_FORMAT, address.name))]

    def read() -> tuple[list[PastTurn], list[PastTurn]]:
        turns = list(islice(finished, _TURNS_AT_ONCE))
        return turns, [member for turn in turns for member in family(turn)]

    def write(turns: list[PastTurn], settled: Settled) -> None:
        for turn in turns:
            recorded = transcriber.transcribe(turn, settled)
            changes.shorten(recorded)
            lines.append(encode(recorded))

    while (batch := await call(read, threads))[0]:
        turns, logs = batch[0], [member.log for member in batch[1]]
        frames = [attempt.frame for log in logs for attempts in log.attempts.values() for attempt in attempts]
        for digest in prompts.shared_texts(frames + [log.frame for log in logs]) - transcriber.texts.keys():
            transcriber.texts[digest] = await prompts.load(store, digest)
        await call(partial(write, turns, await decisions_in(store, address.name, batch[1])), threads)
    return b"\n".join([*lines, b""]).decode()


def redacted(text: str, redact: Redact) -> str:
    redactor, (heading, *lines) = Redactor(redact), text.split("\n")
    agent = redactor.text(msgspec.json.decode(heading, type=_Heading).agent)
    turns = [encode(redactor.turn(_read_turn(line))) for line in lines if line]
    return b"\n".join([encode(_Heading(_FORMAT, agent)), *turns, b""]).decode()


def read(source: str | bytes | Path) -> tuple[str, Iterator[RecordedTurn]]:
    """The agent's name, and its turns. Every line is checked before any turn is given."""
    if isinstance(source, str) and not source.lstrip("\ufeff \t\r\n").startswith("{") and "\n" not in source:
        source = Path(source)
    numbered = enumerate(io.StringIO(to_text(source), newline=None), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    try:
        heading = msgspec.json.decode(lines[0][1] if lines else "", type=_Heading)
    except msgspec.DecodeError:
        raise UsageError("this is not a recording; make one with agent.record()") from None
    if heading.greenroom_recording > _FORMAT:
        raise UsageError(f"the recording has format {heading.greenroom_recording}; upgrade greenroom to read it")
    for _ in _turns(lines[1:]):
        pass
    return heading.agent, _turns(lines[1:])


def _turns(lines: list[tuple[int, str]]) -> Iterator[RecordedTurn]:
    changes = Restorer()
    for number, line in lines:
        try:
            changes.restore(turn := _read_turn(line))
            _check(turn)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise UsageError(f"line {number} of the recording is not a turn: {error}") from None
        yield turn


def _check(turn: RecordedTurn) -> None:
    """People edit recordings, so the parts that a replay relies on are checked."""
    for each in turn.calls:
        if each.result is not None and each.kind in _RESULTS:
            msgspec.convert(each.result, _RESULTS[each.kind])
        if each.prompt is not None:
            msgspec.convert(each.prompt.get("tools"), list[_Spec] | None)
    for child in turn.children.values():
        _check(child)
