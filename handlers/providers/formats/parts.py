"""Pieces of translation that several formats share."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Iterator
from itertools import groupby

from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import InvalidRequest

BUDGETS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
"""Thinking tokens for each level, for models that take a number."""

OPENING = "(The conversation continues.)"
"""Stands in for the user when a window of history starts with the model, which some providers refuse."""


def present(**fields: object) -> JsonObject:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def taken(options: JsonObject, *names: str, **renamed: str) -> JsonObject:
    """Take these options out, each under the provider's name for it."""
    ours_and_theirs = {name: name for name in names} | renamed
    return {theirs: options.pop(ours) for ours, theirs in ours_and_theirs.items() if ours in options}


def digest(text: str) -> str:
    """Nine letters and digits that stand for the text."""
    return base64.b32encode(hashlib.sha256(text.encode()).digest())[:9].decode()


def media_url(part: JsonObject) -> str:
    return part.get("url") or f"data:{part['media_type']};base64,{part['data']}"


def file_name(document: JsonObject) -> str:
    return document.get("name") or "document.pdf"


def shown(parts: list[JsonObject], obstacle: Callable[[JsonObject], str | None], is_new: bool) -> list[JsonObject]:
    """The parts, with a note in place of each that `obstacle` gives a reason against.

    One in the user's newest message is an error. Any other must not end the conversation.
    """
    kept = []
    for part in parts:
        reason = None if "text" in part else obstacle(part)
        if reason and is_new:
            raise InvalidRequest(reason)
        label = part.get("url") or part.get("name") or part.get("media_type")
        kept.append({"type": "text", "text": f"[The {part['type']} {label} cannot be shown.]"} if reason else part)
    return kept


def is_newest(message: JsonObject, prompt: JsonObject) -> bool:
    return message is prompt["messages"][-1] and message["role"] == "user"


def part_text(part: JsonObject) -> str:
    """A text part, or a text document for a format that has no such thing."""
    if part["type"] == "text":
        return str(part["text"])
    name = f" name={encode(part['name']).decode()}" if "name" in part else ""
    return f"<document{name}>\n{part['text']}\n</document>"


def result_text(message: JsonObject) -> str:
    """A tool's result, for a format that has only text for it."""
    content = message["content"]
    if type(content) is str:
        return content
    text = "\n".join(part_text(part) for part in content if "text" in part)
    return text or f"The result is the {content[0]['type']} that follows."


def with_media_after_results(messages: list[JsonObject]) -> list[JsonObject]:
    """For formats whose results hold only text: images and PDFs follow the last result, in a user's message."""
    if not [message for message in messages if message["role"] == "tool" and type(message["content"]) is not str]:
        return messages
    sent: list[JsonObject] = []
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        sent += (run := list(group))
        if are_results and (media := [part for result in run for part in _media(result["content"])]):
            sent.append({"role": "user", "content": media})
    return sent


def _media(content: Content) -> list[JsonObject]:
    return [] if isinstance(content, str) else [part for part in content if "text" not in part]


def in_order(message: JsonObject, layout: list[JsonObject] | None) -> Iterator[tuple[str, JsonObject, JsonObject]]:
    """The parts of an assistant's message in the order that its provider sent them: kind, value and opaque fields.

    A layout's slots are `{"opaque": item}`, `{"text": length}` and `{"call": True}`, each with any `fields`.
    Text and calls come from the message itself, so they are stored once, and a change to them is not lost.
    """
    text = text_of(message["content"])
    calls = iter(message.get("tool_calls", ()))
    texts_left = sum("text" in slot for slot in layout) if layout else 0
    for slot in layout or ():
        fields = slot.get("fields") or {}
        if "opaque" in slot:
            yield "opaque", slot["opaque"], fields
        elif "text" in slot:
            texts_left -= 1
            length = slot["text"] if texts_left else len(text)
            yield "text", {"text": text[:length]}, fields
            text = text[length:]
        elif call := next(calls, None):
            yield "call", call, fields
    if text:
        yield "text", {"text": text}, {}
    for call in calls:
        yield "call", call, {}
