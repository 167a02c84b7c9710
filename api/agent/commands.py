"""Slash commands."""

from __future__ import annotations

from greenroom.agent.handle import Handle


class AsyncCommands(Handle):
    pass


class Commands(Handle):
    pass
