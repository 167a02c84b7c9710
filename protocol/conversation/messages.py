"""Messages, and the checks that plain dicts pass to become them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from greenroom.protocol.conversation.content import Content, to_content
from greenroom.protocol.data import JsonObject, clean_text, copy, new_id, parse, to_plain
from greenroom.protocol.errors import UsageError

_ROLES = ("user", "assistant", "tool", "system")
_PUBLIC_MARKS = ("cancelled", "excluded")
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
        message = message["content"]
    content = to_content(message)
    if isinstance(content, str) and (not content or content.isspace()):
        raise UsageError("the message is empty")
    return content


def to_body(message: object) -> JsonObject:
    """Check and copy a plain message dict."""
    if not isinstance(message, Mapping):
        raise UsageError(f"a message is a dict with a role and content; got {type(message).__name__}")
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
    return body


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
            body = to_body(given)
            _pair_calls(body, unanswered, used)
        except UsageError as error:
            raise UsageError(f"history[{index}]: {error}") from None
        assert isinstance(given, Mapping)
        timestamp = given.get("timestamp")
        marks = {name: True for name in _PUBLIC_MARKS if given.get(name)} or None
        messages.append(Message(new_id(), timestamp if isinstance(timestamp, int | float) else now, body, marks))
    if unanswered:
        raise UsageError(f"history ends before the tool call {next(iter(unanswered))!r} has its result")
    return messages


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
            try:
                plain = {"id": clean_text(call_id), "name": name, "arguments": to_arguments(call.get("arguments"))}
            except ValueError as error:
                raise UsageError(f"the arguments of the call {call_id!r} are not a JSON object: {error}") from None
            if isinstance(call.get("native"), dict):
                plain["native"] = to_plain(call["native"], "native")
            return plain
    raise UsageError(f"a tool call has an id, a name and arguments; got {call!r:.120}")
