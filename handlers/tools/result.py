"""What a tool gives back."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from greenroom.protocol.conversation.content import Content, Media, to_content
from greenroom.protocol.data import decode, to_json


@dataclass(slots=True)
class ToolResult:
    """Return this from a tool to say more than its value.

    Any result that is not text or media becomes JSON. Dates are ISO 8601, `Decimal` and `UUID` are strings, bytes are
    URL-safe base64, and NaN is `"NaN"`. An iterator becomes a list; it is read within the tool's `timeout`, and an
    error part-way fails the call. A `DataFrame` is a list of rows, a `Series` with labels is an object, and missing
    cells are `null`.
    """

    value: Any
    """Text, an `Image`, a `Document`, a list of these, or anything that Pydantic can serialise."""
    _: KW_ONLY
    details: Any = None
    """For subscribers, in the `tool_end` event. The model never sees it."""
    is_error: bool = False
    ends_turn: bool = False
    """The result is the turn's reply, with no further model call."""


def render(value: object) -> tuple[Content, bool]:
    """The value as the model sees it, and whether that is JSON text."""
    if isinstance(value, (str, Media)):
        return to_content(value), False
    if isinstance(value, list | tuple) and any(isinstance(item, Media) for item in value):
        return to_content([item if isinstance(item, Media) else render(item)[0] for item in value]), False
    text = to_json(value, "the result")
    # A date or an id is text to the model, not a quoted string.
    return (decode(text), False) if text.startswith(b'"') else (text.decode(), True)
