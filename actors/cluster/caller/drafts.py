"""Messages that a listener has had only part of."""

from __future__ import annotations

import msgspec

from greenroom.protocol.events import Chunk, Done, Event, Failed, MessageEvent, Retry, Thinking, ToolDelta

_RESTARTED = "the agent's shard was restarted"


class Drafts:
    """Keeps the text that one listener gets from one agent right across a restart, which may lose or repeat chunks."""

    def __init__(self) -> None:
        self._last: Event | None = None
        self._open: set[str] = set()
        self._heard: dict[str, list[str]] | None = None
        """Each message's chunks since the restart, if there was one."""

    def follow(self, events: list[Event]) -> list[Event]:
        if self._heard is not None:
            return [self._next(each) for event in events for each in self._mended(event, self._heard)]
        for event in events:
            self.note(event)
        return events

    def interrupt(self) -> list[Event]:
        """A `retry` for each message that had begun."""
        self._heard, last = {}, self._last
        if last is None:
            return []
        return [self._next(Retry(last.agent, last.turn, 0, id, _RESTARTED)) for id in sorted(self._open)]

    def note(self, event: Event) -> None:
        self._last = event
        if isinstance(event, (Chunk, Thinking, ToolDelta)):
            self._open.add(event.id)
        elif isinstance(event, MessageEvent):
            self._open.discard(event.message["id"])
        elif isinstance(event, Retry):
            self._open.discard(event.id)
        elif isinstance(event, Done | Failed):
            self._open.clear()

    def _next(self, event: Event) -> Event:
        if self._last is not None and event.seq <= self._last.seq:
            event = msgspec.structs.replace(event, seq=self._last.seq + 1)
        self.note(event)
        return event

    def _mended(self, event: Event, heard: dict[str, list[str]]) -> list[Event]:
        """A reply that was stored before the restart is not streamed again, so its text is sent from here."""
        if isinstance(event, Chunk):
            heard.setdefault(event.id, []).append(event.delta)
        elif isinstance(event, Retry):
            heard.pop(event.id, None)
        elif isinstance(event, Done) and event.reply.status == "done" and event.reply.id != event.turn:
            id, text, place = event.reply.id, event.reply.content, (event.agent, event.turn, 0)
            if (so_far := "".join(heard.get(id, ()))) != text:
                return [*([Retry(*place, id, _RESTARTED)] if so_far else []), Chunk(*place, id, text), event]
        return [event]
