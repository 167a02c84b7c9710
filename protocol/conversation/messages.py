"""Messages, and the checks that plain dicts pass to become them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from greenroom.protocol.conversation.content import Content, to_content
from greenroom.protocol.conversation.dialects import translate
from greenroom.protocol.data import JsonObject, clean_text, copy, new_id, parse, to_plain
from greenroom.protocol.errors import UsageError

_ROLES = ("user", "assistant", "tool", "system")
_PUBLIC_MARKS = ("cancelled", "excluded")
_RECORD_KEYS = {"id", "timestamp", "member", "stop", "citations", "usage", "ends_turn", "correction", *_PUBLIC_MARKS}
"""What Greenroom itself writes beside a message's body, so that a message which it gave out can be given back."""
_CALL_KEYS = {"id", "name", "arguments", "native", "type", "index"}
is_identifier = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
"""Whether every provider takes this as a tool's name or a call's id."""


class Message(msgspec.Struct, gc=False):
    """One message of a conversation."""

    id: str
    timestamp: float
    body: JsonObject
    """What a model sees: role, content, and any of tool_calls, tool_call_id, is_error, thinking and native."""
    marks: JsonObject | None = None
    """What only the runtime sees, such as that the message was cut off."""

    def mark(self, name: str) -> Any:
        return self.marks.get(name) if self.marks else None

    def to_dict(self) -> JsonObject:
        """A copy in the form that `history()` gives."""
        plain = {"id": self.id, **copy(self.body), "timestamp": self.timestamp}
        if self.marks:
            plain.update((name, True) for name in _PUBLIC_MARKS if name in self.marks)
            if "member" in self.marks:
                plain["member"] = self.marks["member"]
        return plain


def to_input(message: object) -> Content:
    """The content of what a caller gave to `chat`."""
    if not isinstance(message, str) and isinstance(message, Mapping) and "content" in message:
        if message.get("role", "user") != "user":
            raise UsageError(f"only a user's message starts a turn; this one has the role {message['role']!r}")
        message = to_body({**message, "role": "user"})["content"]
    content = to_content(message)
    if isinstance(content, str) and (not content or content.isspace()):
        raise UsageError("the message is empty")
    return content


def to_body(message: object) -> JsonObject:
    """Check and copy a plain message dict, in Greenroom's form or OpenAI's."""
    return _read_body(translate(message))


def to_marks(message: Mapping[str, Any]) -> JsonObject:
    """The marks that a plain message dict carries."""
    marks: JsonObject = {name: True for name in _PUBLIC_MARKS if message.get(name)}
    if isinstance(message.get("member"), str):
        marks["member"] = clean_text(message["member"])
    if message.get("stop") in ("length", "refusal"):
        marks["stop"] = message["stop"]
    if message.get("citations"):
        try:
            marks["citations"] = [
                {"url": each["url"], "title": each.get("title") or ""}
                for each in to_plain(message["citations"], "citations")
            ]
        except (KeyError, TypeError):
            raise UsageError("citations is a list, each with a url and a title") from None
    return marks


def _read_body(message: JsonObject) -> JsonObject:
    role = message.get("role")
    if role not in _ROLES:
        raise UsageError(f"a message's role is one of {', '.join(_ROLES)}; got {role!r:.40}")
    content = message.get("content")
    if content is None and not message.get("tool_calls"):
        raise UsageError("the message has no content")
    body: JsonObject = {"role": role, "content": to_content("" if content is None else content)}
    if role == "tool":
        body["tool_call_id"] = message.get("tool_call_id")
        if not isinstance(body["tool_call_id"], str):
            raise UsageError("a tool message needs the tool_call_id that it answers")
        if message.get("is_error"):
            body["is_error"] = True
    elif role == "assistant":
        if calls := message.get("tool_calls"):
            if not isinstance(calls, list | tuple):
                raise UsageError(f"tool_calls is a list; got {type(calls).__name__}")
            body["tool_calls"] = [_to_call(call) for call in calls]
        for name, kind in (("thinking", str), ("native", dict)):
            if isinstance(message.get(name), kind) and message[name]:
                body[name] = to_plain(message[name], name)
    _refuse_unread(f"a message with the role {role}", message, _RECORD_KEYS | body.keys())
    return body


def _refuse_unread(what: str, given: Mapping[str, Any], read: set[str]) -> None:
    for name, value in given.items():
        if name not in read and not (
            value is None or (isinstance(value, bool | str | list | tuple | dict) and not value)
        ):
            raise UsageError(f"{what} has no place for {name!r:.60}")


def to_arguments(arguments: object) -> JsonObject:
    """A call's arguments, given as a dict or as JSON text. Raises `ValueError` if they are not an object."""
    if isinstance(arguments, str):
        arguments = parse(clean_text(arguments)) if arguments.strip() else None
    else:
        arguments = to_plain(arguments, "arguments")
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise ValueError(f"expected an object, got {type(arguments).__name__}")
    return arguments


def to_messages(dicts: Iterable[object], now: float) -> list[Message]:
    """Check a conversation of plain dicts. Call ids that repeat, or that a provider would refuse, are renamed."""
    if isinstance(dicts, str | bytes | Mapping) or not isinstance(dicts, Iterable):
        raise UsageError(f"history is a list of message dicts; got {type(dicts).__name__}")
    messages: list[Message] = []
    used: set[str] = set()
    unanswered: dict[str, str] = {}
    for index, given in enumerate(dicts):
        try:
            message = translate(given)
            body, marks = _read_body(message), to_marks(message)
            timestamp = _to_seconds(message.get("timestamp"))
            _pair_calls(body, unanswered, used)
        except UsageError as error:
            raise UsageError(f"history[{index}]: {error}") from None
        messages.append(Message(new_id(), now if timestamp is None else timestamp, body, marks or None))
    if unanswered:
        raise UsageError(f"history ends before the tool call {next(iter(unanswered))!r} has its result")
    return messages


def _to_seconds(timestamp: object) -> float | None:
    if timestamp is None or isinstance(timestamp, int | float):
        return timestamp
    try:
        moment = msgspec.convert(timestamp, datetime)
    except msgspec.ValidationError:
        raise UsageError(f"a timestamp is seconds since 1970, or a date and time; got {timestamp!r:.60}") from None
    return moment.timestamp()


def _pair_calls(body: JsonObject, unanswered: dict[str, str], used: set[str]) -> None:
    if body["role"] == "tool":
        if body["tool_call_id"] not in unanswered:
            raise UsageError(f"the result for {body['tool_call_id']!r} answers no open tool call")
        body["tool_call_id"] = unanswered.pop(body["tool_call_id"])
    elif unanswered:
        raise UsageError(f"the tool call {next(iter(unanswered))!r} before it has no result")
    for call in body.get("tool_calls", ()):
        given = call["id"]
        if given in unanswered:
            raise UsageError(f"two tool calls have the id {given!r}")
        if given in used or not is_identifier(given):
            call["id"] = f"call_{new_id()}"
        unanswered[given] = call["id"]
        used.add(call["id"])


def _to_call(call: object) -> JsonObject:
    match call:
        case {"id": str(call_id), "name": str(name)} if is_identifier(name):
            assert isinstance(call, Mapping)
            _refuse_unread("a tool call", call, _CALL_KEYS)
            try:
                plain = {"id": clean_text(call_id), "name": name, "arguments": to_arguments(call.get("arguments"))}
            except ValueError as error:
                raise UsageError(f"the arguments of the call {call_id!r} are not a JSON object: {error}") from None
            if isinstance(call.get("native"), dict):
                plain["native"] = to_plain(call["native"], "native")
            return plain
    raise UsageError(f"a tool call has an id, a name and arguments; got {call!r:.120}")
