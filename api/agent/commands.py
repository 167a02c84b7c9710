"""What a chat interface shows of an agent: its slash commands and its status line."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from greenroom.actors.agent import views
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


async def _status_line(actor: AgentAddress) -> list[str]:
    texts = [part.text(await actor.read(views.state)) for part in actor.options.exports.get("status", ())]
    return [text for text in await asyncio.gather(*texts) if text]


class AsyncCommands(Handle):
    async def commands(self) -> list[SlashCommand]:
        """The slash commands that the agent's skills, prompt templates, extensions and MCP servers give it, by name."""
        return await self._actor.perform(_list_commands)

    async def status_line(self) -> list[str]:
        """The texts that the agent's extensions give for a status line. It answers in the middle of a turn."""
        return await self._actor.perform(_status_line)


class Commands(Handle):
    commands = blocking(AsyncCommands.commands)
    status_line = blocking(AsyncCommands.status_line)
