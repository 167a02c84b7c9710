"""Slash commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.actors.agent.address import AgentAddress
from greenroom.agent.handle import Handle
from greenroom.faces import blocking

if TYPE_CHECKING:
    from greenroom.handlers.features.skills.commands import SlashCommand


async def _list_commands(actor: AgentAddress) -> list[SlashCommand]:
    exports, ports = actor.options.exports, actor.ports
    remote = await exports["prompts"].listed(ports.loop, ports.closers.setdefault) if "prompts" in exports else []
    own = exports["commands"].listed() if "commands" in exports else []
    by_name = {command.name: command for command in (*remote, *own)}  # The agent's own are routed first.
    return [by_name[name] for name in sorted(by_name)]


class AsyncCommands(Handle):
    async def commands(self) -> list[SlashCommand]:
        """The slash commands that the agent's skills, prompt templates, extensions and MCP servers give it, by name."""
        return await self._actor.perform(_list_commands)


class Commands(Handle):
    commands = blocking(AsyncCommands.commands)
