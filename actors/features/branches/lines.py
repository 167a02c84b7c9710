"""One branch of a conversation as JSON Lines: a line for each message, and one for each change of state."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.records import PATCH, SEED, Record
from greenroom.handlers.options import expect
from greenroom.protocol.conversation.content import size_of
from greenroom.protocol.conversation.messages import Message, to_body, to_messages
from greenroom.protocol.data import Json, JsonObject, clean_text, encode, new_id, parse
from greenroom.protocol.errors import LimitExceeded, UsageError
from greenroom.protocol.limits import MB, Limits, over

MAX_MB = 512
"""The size of a whole import."""


class _StateLine(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    state: JsonObject
    removed: list[str] = []
    private: bool = False


class _Marks(msgspec.Struct):
    """The marks that later turns read."""

    shown: Annotated[int, msgspec.Meta(ge=0)] = 0
    rest: str = ""


class _Extras(msgspec.Struct):
    """What a message's line may hold beyond what `set_history` takes."""

    id: str | int | None = None
    marks: JsonObject | None = None


def write(records: list[Record]) -> str:
    """The text for the records of a snapshot."""
    return b"".join(encode(_to_line(record)) + b"\n" for record in records).decode()


def _to_line(record: Record) -> object:
    if record[0] == SEED:
        message = Message(*record[1][0])
        line = {"id": message.id, **message.body, "timestamp": message.timestamp}
        return line | {"marks": message.marks} if message.marks else line
    _, private, patch = record
    values = {key: value if private else msgspec.Raw(value) for key, value in patch.items() if value is not None}
    return _StateLine(values, [key for key in patch if key not in values], private)


def read(source: str | bytes | Path, now: float, limits: Limits) -> list[Message | Record]:
    """The checked messages and `PATCH` records of a text. An error names its line."""
    text = to_text(source)
    items: list[_Extras | Record] = []
    state = _StateSize(limits)
    number = 0

    def message_dicts() -> Iterator[Json]:
        nonlocal number
        for index, line in enumerate(io.StringIO(text, newline=None), 1):
            if line := line.strip():
                number = index
                items.append(item := _from_line(given := _parse(line)))
                if isinstance(item, _Extras):
                    given.pop("marks", None)
                    yield given
                    _check_message_size(given, item, limits)
                else:
                    state.add(item)

    try:
        messages = iter(to_messages(message_dicts(), now))
    except LimitExceeded as error:
        raise LimitExceeded(f"line {number}: {error}") from None
    except (UsageError, msgspec.ValidationError) as error:
        problem = str(error).partition(": ")[2] if str(error).startswith("history[") else error
        raise UsageError(f"line {number}: {problem}") from None
    return [_restore(next(messages), item) if isinstance(item, _Extras) else item for item in items]


def _check_message_size(given: JsonObject, extras: _Extras, limits: Limits) -> None:
    body = to_body(given)
    marks = dict(extras.marks or {})
    text_size = size_of(body.pop("content")) + len(marks.pop("rest", ""))
    if over(max(text_size, len(encode([body, marks]))), limits.message_mb, MB):
        raise LimitExceeded(f"the message is over Limits.message_mb={limits.message_mb}")


class _StateSize:
    """Holds the state to its limit after each line, since a conversation can be rewound to any of them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._sizes: dict[str, int] = {}
        self._total = 0

    def add(self, record: Record) -> None:
        (_, private, patch), limits = record, self._limits
        if private:  # It holds what models wrote, such as a summary.
            if over(len(encode(patch)), limits.message_mb, MB):
                raise LimitExceeded(f"the private state is over Limits.message_mb={limits.message_mb}")
            return
        for key, text in patch.items():
            size = 0 if text is None else len(key) + len(text)
            self._total += size - self._sizes.get(key, 0)
            self._sizes[key] = size
        if over(self._total, limits.state_mb, MB):
            raise LimitExceeded(f"state would take {self._total} bytes, over Limits.state_mb={limits.state_mb}")


def to_text(source: str | bytes | Path) -> str:
    expect("the source", source, str | bytes | Path, "JSON Lines as text or bytes, or a Path")
    try:
        data = _read_file(source) if isinstance(source, Path) else source
        _check_size(len(data))
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"cannot read {source!s}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the history is not UTF-8 text; save it as UTF-8: {error}") from None
    return clean_text(text).removeprefix("\ufeff")


def _read_file(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        return file.read(MAX_MB * MB + 1)  # A pipe has no size to check beforehand.


def _check_size(size: int) -> None:
    if over(size, MAX_MB, MB):
        raise LimitExceeded(f"the history is over {MAX_MB} MB, which is the limit of an import")


def _parse(line: str) -> JsonObject:
    try:
        given = parse(line)
    except ValueError as error:
        raise UsageError(f"each line is one JSON object, but {line!r:.60} is not JSON ({error})") from None
    if not isinstance(given, dict):
        raise UsageError(f"each line is one JSON object; got {type(given).__name__}")
    return given


def _from_line(given: JsonObject) -> _Extras | Record:
    if "role" in given or "state" not in given:
        extras = msgspec.convert(given, _Extras)
        msgspec.convert(extras.marks or {}, _Marks)
        return extras
    line = msgspec.convert(given, _StateLine)
    values = line.state if line.private else {key: encode(value) for key, value in line.state.items()}
    return [PATCH, line.private, dict.fromkeys(line.removed) | values]


def _restore(message: Message, extras: _Extras) -> Message:
    if extras.id not in (None, ""):
        message.id = str(extras.id)
    if extras.marks:
        message.marks = (message.marks or {}) | extras.marks
    return message


def placed(item: Message | Record, conversation: Conversation) -> Record:
    """The record that adds an item next. A message keeps its id unless another message has it."""
    if not isinstance(item, Message):
        return item
    node, messages = conversation.nodes.get(item.id), conversation.history.messages
    is_free = node is None or (node.message == item and node.parent == (messages[-1].id if messages else None))
    return [SEED, [[item.id if is_free else new_id(), item.timestamp, item.body, item.marks]]]
