"""Pieces of translation that several formats share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.data import JsonObject

BUDGETS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
"""Thinking tokens for each level, for models that take a number."""

OPENING = "(The conversation continues.)"
"""Stands in for the user when a window of history starts with the model, which some providers refuse."""


def present(**fields: object) -> JsonObject:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def image_url(image: JsonObject) -> str:
    return image.get("url") or f"data:{image['media_type']};base64,{image['data']}"


def result_text(message: JsonObject) -> str:
    """A tool's result, for a format that has only text for it."""
    content = message["content"]
    return content if type(content) is str else text_of(content) or "The result is the image that follows."


def with_images_after_results(messages: list[JsonObject]) -> list[JsonObject]:
    """For formats whose results hold only text: the images follow the last result, in a user's message."""
    if not [message for message in messages if message["role"] == "tool" and type(message["content"]) is not str]:
        return messages
    sent: list[JsonObject] = []
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        sent += (run := list(group))
        if are_results and (images := [part for result in run for part in _images(result["content"])]):
            sent.append({"role": "user", "content": images})
    return sent


def _images(content: Content) -> list[JsonObject]:
    return [] if isinstance(content, str) else [part for part in content if part["type"] == "image"]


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
