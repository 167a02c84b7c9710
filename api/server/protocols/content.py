"""What clients send as messages. A file comes inline or not at all, so nothing is fetched on a client's word."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from greenroom.protocol.conversation.content import Content, to_content
from greenroom.protocol.conversation.messages import to_arguments, to_input
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import UsageError

Name = Annotated[str, Meta(min_length=1, max_length=1024)]
Given = str | list[dict[str, Any]]

QUESTION_TOOL = "greenroom_question"
"""Where a protocol has no form for a question, that comes as a call of this tool, which no model is told of."""
QUESTION_PREFIX = "ask_"
"""What the id of such a call starts with."""
FOR_DISPLAY = ("activity", "reasoning")
"""The roles of AG-UI's messages that are no part of the conversation."""


class Function(Struct):
    name: str
    arguments: str = ""


class Call(Struct):
    id: str
    function: Function


class Said(Struct):
    """A message of a history that a client brings, as Chat Completions has it."""

    role: str
    content: Given | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    is_error: bool = False


def to_message(given: Given | None) -> Content:
    """The content of a user's new message."""
    return to_input(_content(given))


def to_result(given: Given | None) -> Content:
    """The content of a tool's result."""
    return to_content(_content(given))


def last_message(messages: Sequence[Said]) -> Content:
    if not messages or messages[-1].role != "user":
        raise UsageError("the last of the messages must be the user's, or the result of a tool call")
    return to_message(messages[-1].content)


def latest_results(messages: Sequence[Said]) -> list[Said]:
    """The tool results since the user last spoke."""
    start = max((index + 1 for index, message in enumerate(messages) if message.role == "user"), default=0)
    return [message for message in messages[start:] if message.role == "tool" and message.tool_call_id]


def earlier_messages(messages: Sequence[Said]) -> list[JsonObject]:
    """The history before the last message. A client's instructions count as the user's words, not the agent's."""
    answered = {message.tool_call_id for message in messages if message.role == "tool"}
    questions = {call.id for message in messages for call in message.tool_calls or () if _is_question(call)}
    history: list[JsonObject] = []
    for message in messages[:-1]:
        if message.role in FOR_DISPLAY or message.tool_call_id in questions:
            continue
        role = "user" if message.role in ("system", "developer") else message.role
        # A run that was cut off leaves the client with calls that have no result.
        calls = [_call(call) for call in message.tool_calls or () if call.id in answered and call.id not in questions]
        if (content := _content(message.content)) or calls or role == "tool":
            about = {"tool_calls": calls, "tool_call_id": message.tool_call_id, "is_error": message.is_error}
            history.append({"role": role, "content": content, **about})
    return history


def _is_question(call: Call) -> bool:
    return call.id.startswith(QUESTION_PREFIX)


def _call(call: Call) -> JsonObject:
    """A client keeps a faulty call as the model streamed it, and brings that with every later message."""
    try:
        arguments = to_arguments(call.function.arguments)
    except ValueError:
        arguments = {}
    return {"id": call.id, "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.function.name[:64]), "arguments": arguments}


def _content(given: Given | None) -> Json:
    return [_part(part) for part in given] if isinstance(given, list) else given or ""


def _part(part: JsonObject) -> JsonObject:
    name = part.get("name")
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "document", "text": str(text)}:  # As a history gives a text file.
            return {"type": "document", "text": text, "media_type": part.get("media_type"), "name": name}
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
            kind, (media_type, data) = "image", _split(url)
        case {"type": "file", "file": {"file_data": str(url)}} if url.startswith("data:"):
            kind, (media_type, data), name = "document", _split(url), part["file"].get("filename")
        case {"type": "image" | "document" as kind, "media_type": str(media_type), "data": str(data)} | {
            "type": "image" | "document" as kind,
            "source": {"type": "data", "mimeType": str(media_type), "value": str(data)},
        }:
            pass
        case _:
            raise UsageError(
                "a message's part is text, or an image or a document with media_type and base64 data; "
                "addresses are refused"
            )
    if kind == "document":
        return {"type": "document", "media_type": media_type, "data": data, "name": name}
    if not (data and media_type.startswith("image/")):
        raise UsageError("an image needs a media type such as image/png, and its data in base64")
    return {"type": "image", "media_type": media_type, "data": data}


def _split(url: str) -> tuple[str, str]:
    """The media type and the base64 of a `data:` URL."""
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return media_type.partition(";")[0], data
