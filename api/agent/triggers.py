"""Signals and schedules."""

from __future__ import annotations

from greenroom.agent.handle import Handle


class AsyncTriggers(Handle):
    pass


class Triggers(Handle):
    pass
