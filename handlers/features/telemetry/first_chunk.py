"""How long a streamed reply takes to begin."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from greenroom.handlers.models.draft import Recipient
from greenroom.handlers.models.request import ModelRequest
from greenroom.protocol.events import Chunk, Event, Thinking


@contextmanager
def timing_first_chunk(request: ModelRequest, report: Callable[[float], None]) -> Iterator[None]:
    """Report the seconds until the reply's first text or thinking. One that nobody listens to may not be streamed."""
    draft = None if request.summarising else request.effect.turn.drafts.get(request.effect.id)
    if draft is None or not draft.audience.listening:
        yield
        return
    audience = draft.audience
    draft.audience = timed = _Timed(audience)
    try:
        yield
    finally:
        draft.audience = audience
        if timed.seconds is not None:
            report(timed.seconds)


class _Timed:
    """An audience that notes when it first hears of the reply."""

    def __init__(self, audience: Recipient) -> None:
        self.listening, self.pace, self.spend = audience.listening, audience.pace, audience.spend
        self.seconds: float | None = None
        self._audience = audience
        self._began = time.perf_counter()

    def emit(self, kind: type[Event], *fields: object) -> None:
        if self.seconds is None and kind in (Chunk, Thinking):
            self.seconds = time.perf_counter() - self._began
        self._audience.emit(kind, *fields)
