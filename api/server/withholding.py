"""What is left out of the messages, events, timelines and recordings that a caller is sent."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from greenroom.protocol.data import JsonObject, decode, encode, to_plain
from greenroom.protocol.errors import LimitExceeded, UsageError, rebuild
from greenroom.protocol.events import Event
from greenroom.server.access import Access

# An error's text may quote the application's own exception, so it takes `everything`, and no grant is enough.
_WITHHELD = "it failed; only the server's operator can see why"


def shows_message(access: Access, message: JsonObject) -> bool:
    return message["role"] != "system" or "inspect" in access.can


def shown_event(access: Access, event: Any) -> Event | None:
    """An event as the caller may see it, or `None` if it may see nothing of it."""
    if event.type == "partial":
        try:
            event = replace(event, output=to_plain(event.output, "the answer so far"))
        except UsageError:  # Its serialisers may count on fields that are yet to come.
            return None
    shown: Event | None = event
    if access.everything:
        return shown
    match event.type:
        case "failed" if not isinstance(rebuild(event.error, ""), LimitExceeded):
            shown = replace(event, message=_WITHHELD)
        case "retry":
            shown = replace(event, reason=_WITHHELD)
        case "child":
            inner = shown_event(access, event.event)
            shown = None if inner is None else replace(event, event=inner)
        case "message" if not shows_message(access, event.message):
            shown = None
        case "tool_end" if "inspect" not in access.can:
            shown = replace(event, details=None)
        case "state_update" if "inspect" not in access.can:
            shown = replace(event, update={})
    return shown


def shown_turn(access: Access, turn: JsonObject) -> JsonObject:
    """A turn of a timeline. Its input may be a graph's state, or the arguments of the application's own call."""
    if access.everything:
        return turn
    hidden: JsonObject = {} if "inspect" in access.can else {"decisions": []}
    spans = [
        _without_error(span) | hidden | {"failures": [_WITHHELD] * len(span["failures"])} for span in turn["spans"]
    ]
    return _without_error(turn) | {"spans": spans, "input": turn["input"] if "inspect" in access.can else ""}


def _without_error(timed: JsonObject) -> JsonObject:
    return timed | {"error": _WITHHELD} if timed["error"] else timed


def shown_recording(access: Access, text: str) -> str:
    if access.everything:
        return text
    heading, *turns = text.removesuffix("\n").split("\n")
    return "\n".join([heading, *(encode(_without_errors(decode(turn))).decode() for turn in turns), ""])


def _without_errors(turn: JsonObject) -> JsonObject:
    for each in (turn, *turn.get("calls", ())):
        if each.get("error"):
            each["error"][1] = _WITHHELD
    for child in turn.get("children", {}).values():
        _without_errors(child)
    return turn
