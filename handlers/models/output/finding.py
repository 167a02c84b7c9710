"""Finding an answer's JSON among prose."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from itertools import islice

from greenroom.handlers.schema import Invalid
from greenroom.protocol.data import Json, parse

# It begins a line, a sentence or a fence, so that the "[1]" of "see [1]" is no answer. Nor is a Markdown link.
_START = re.compile(
    r"""(?:^|[:.!?\u3002\uff1a`]|```json)[ \t]*+(\{(?=\s*+["}])|\[(?=\s*+[\[\]{"\d-]|\s*+(?:true|false|null)\b))""",
    re.MULTILINE | re.IGNORECASE,
)
_OBJECT = re.compile(r'\{\s*+"')
_MOST_CANDIDATES = 20
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_scan = json.JSONDecoder().raw_decode


def find_start(text: str, openings: str, position: int = 0) -> int | None:
    """Where an object or a list begins, if its first character is among `openings`."""
    return next((found.start(1) for found in _START.finditer(text, position) if found[1] in openings), None)


def find_json(text: str, openings: str) -> Json:
    """The one object or list in the text, or `None`. Raises `Invalid` if it is broken, or there are several."""
    if (start := find_start(text, openings)) is None:
        return None
    try:
        end = _scan(text, start)[1]
        value = parse(text[start:end])
    except (ValueError, RecursionError) as error:
        raise Invalid(f"it is not JSON: {error}") from None
    if find_start(text, openings, end) is not None or _has_object(text, end):
        raise Invalid("it has more than one JSON value")
    return value


def _has_object(text: str, position: int) -> bool:
    """After the answer, even an object in the middle of a sentence may be a correction of it."""
    for found in islice(_OBJECT.finditer(text, position), _MOST_CANDIDATES):
        with suppress(ValueError, RecursionError):
            return bool(_scan(text, found.start()))
    return False


def without_fence(text: str) -> str:
    """What is in the text's Markdown fence, or all of it."""
    fenced = None if text.lstrip().startswith(("{", "[", '"')) else _FENCED.search(text)
    return fenced[1] if fenced else text
