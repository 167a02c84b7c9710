"""Background tasks, as callers see them."""

from __future__ import annotations

from greenroom.protocol.data import Record


class Task(Record, frozen=True):
    """A call of a background tool that has not ended."""

    id: str
    name: str
    """The tool's name."""
    started: float
    """In seconds since 1970."""
    call_id: str
    """The `id` of the call's events."""
