"""Slash commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.agent.handle import Handle
from greenroom.faces import blocking

if TYPE_CHECKING:
    from greenroom.handlers.features.skills.commands import SlashCommand


class AsyncCommands(Handle):
    async def commands(self) -> list[SlashCommand]:
        """The slash commands that the agent's skills, prompt templates and extensions give it, by name."""
        table = self._actor.options.exports.get("commands")
        listed: list[SlashCommand] = [] if table is None else table.listed()
        return listed


class Commands(Handle):
    commands = blocking(AsyncCommands.commands)
