"""Events and timelines for anyone but the operator. An error's text may quote the application's own exception."""

from __future__ import annotations

from msgspec.structs import replace

from greenroom.actors.delegation import ChildEvent
from greenroom.protocol.data import Json
from greenroom.protocol.errors import LimitExceeded, rebuild
from greenroom.protocol.events import Event, Failed, Retry

_WITHHELD = "it failed; only the server's operator can see why"


def event_without_causes(event: Event) -> Event:
    if isinstance(event, Failed) and not isinstance(rebuild(event.error, ""), LimitExceeded):
        return replace(event, message=_WITHHELD)
    if isinstance(event, Retry):
        return replace(event, reason=_WITHHELD)
    if isinstance(event, ChildEvent):
        return replace(event, event=event_without_causes(event.event))
    return event


def timeline_without_causes(part: Json) -> Json:
    if isinstance(part, list | tuple):
        return [timeline_without_causes(each) for each in part]
    if isinstance(part, dict):
        return {
            name: _WITHHELD if name == "error" and value else timeline_without_causes(value)
            for name, value in part.items()
        }
    return part
