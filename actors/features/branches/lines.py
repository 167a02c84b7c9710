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
from greenroom.protocol.conversation.messages import Message, to_messages
from greenroom.protocol.data import Json, JsonObject, clean_text, encode, new_id, parse
from greenroom.protocol.errors import UsageError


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

    id: Json = None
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


def read(source: str | bytes | Path, now: float) -> list[Message | Record]:
    """The checked messages and `PATCH` records of a text. An error names its line."""
    text = _to_text(source)
    items: list[_Extras | Record] = []
    number = 0

    def message_dicts() -> Iterator[Json]:
        nonlocal number
        for index, line in enumerate(io.StringIO(text, newline=None), 1):
            if line := line.strip():
                number = index
                items.append(item := _from_line(given := _parse(line)))
                if isinstance(item, _Extras):
                    yield given

    try:
        messages = iter(to_messages(message_dicts(), now))
    except (UsageError, msgspec.ValidationError) as error:
        problem = str(error).partition(": ")[2] if str(error).startswith("history[") else error
        raise UsageError(f"line {number}: {problem}") from None
    return [_restore(next(messages), item) if isinstance(item, _Extras) else item for item in items]


def _to_text(source: str | bytes | Path) -> str:
    expect("the source", source, str | bytes | Path, "JSON Lines as text or bytes, or a Path")
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"cannot read {source!s}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the history is not UTF-8 text; save it as UTF-8: {error}") from None
    return clean_text(text).removeprefix("\ufeff")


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
    if isinstance(extras.id, str) and extras.id:
        message.id = extras.id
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
