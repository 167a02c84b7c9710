"""A server's prompts, as slash commands named `/prefix:prompt`.

The prefix alone marks a message as one, so routing waits for no server. The turn then fetches the prompt as its first
effect, and the result is journaled as the user's message.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import Client, types

from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.mcp.connection import McpConnection
from greenroom.handlers.features.mcp.content import to_parts
from greenroom.handlers.features.mcp.exchange import Exchange
from greenroom.handlers.features.skills.commands import SlashCommand
from greenroom.handlers.playback import call_outside
from greenroom.protocol.conversation.content import Content, size_of, to_content
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, clean_text
from greenroom.protocol.errors import LimitExceeded, RecoveryError, ToolError, UsageError
from greenroom.protocol.limits import MB, over

FUNCTION = "/prompt"
"""The function of `prompts.js`."""

OnClose = Callable[[object, Callable[[], Awaitable[None]]], object]

_CALL = re.compile(r"/([\w-]+):(\S+)\s*")
# Not `shlex`, which fails on the apostrophe in "don't" and drops the backslashes of a Windows path.
_WORD = re.compile(r"""(?:(?P<key>[\w.-]++)=)?(?P<value>(?P<quoted>"[^"]*+"|'[^']*+')(?!\S)|\S+)""")


@dataclass(frozen=True)
class Prompts:
    servers: Mapping[str, Callable[[Loop, OnClose], McpConnection]]
    """What gives a runtime's connection to each server, by its prefix."""

    def route(self, content: Content, settings: dict[str, Any]) -> tuple[Json, dict[str, Any]]:
        if "function" in settings or "root" in settings:  # What another agent's model wrote is never a command.
            return content, settings
        text = content if isinstance(content, str) else content[0].get("text", "")
        call = _CALL.match(text)
        if call is None or call[1] not in self.servers:
            return content, settings
        attached = [] if isinstance(content, str) else content[1:]
        # It has no text yet to steer a turn with, so it waits for a turn of its own.
        return [call[1], call[2], text[call.end() :].rstrip(), attached], {
            **settings,
            "function": FUNCTION,
            "mode": None,
        }

    async def listed(self, loop: Loop, on_close: OnClose) -> list[SlashCommand]:
        connections = {prefix: connect(loop, on_close) for prefix, connect in self.servers.items()}
        await asyncio.gather(*(connection.discover() for connection in connections.values()))
        return [
            SlashCommand(clean_text(f"{prefix}:{name}"), clean_text(each.description or ""), _hint(each), "mcp", prefix)
            for prefix, connection in connections.items()
            for name, each in connection.prompts.items()
        ]

    async def fetch(self, effect: Effect, _payload: Json) -> Message:
        prefix, name, typed, _ = effect.turn.input
        content = await call_outside(
            effect, "handler", f"/{prefix}:{name}", [typed], partial(self._fetch, effect), True
        )
        return Message(effect.id, 0, {"role": "user", "content": content})  # The journal gives it its time.

    async def _fetch(self, effect: Effect) -> Content:
        turn, limits = effect.turn, effect.options.limits
        prefix, name, typed, attached = turn.input
        command = f"/{prefix}:{name:.100}"
        if prefix not in self.servers:
            raise RecoveryError(f"the command {command} is gone since it was sent")
        connection = self.servers[prefix](turn.loop, turn.on_close)
        await connection.client()
        if (prompt := connection.prompts.get(name)) is None:
            known = ", ".join(connection.prompts) or "none"
            raise UsageError(f"the MCP server {prefix} has no prompt {name!r:.100}; it has: {known:.1000}")
        arguments, rest = _bind(prompt, typed, command)

        async def request(client: Client, **given: Any) -> Any:
            return await client.session.get_prompt(prompt.name, arguments, **given)

        try:
            result = await Exchange(effect, connection, request, limits.tool_seconds, repeatable=True).run()
        except ToolError as error:
            raise ToolError(f"{command} failed: {error}") from None
        content = to_content([*_to_one_message(result.messages), *filter(None, [rest]), *attached])
        if not content:
            raise ToolError(f"{command} failed: the server's prompt is empty")
        if over(size_of(content), limits.message_mb, MB):
            raise LimitExceeded(f"the prompt {command} is over Limits.message_mb={limits.message_mb}")
        return content


def _hint(prompt: types.Prompt) -> str:
    return clean_text(
        " ".join(f"<{each.name}>" if each.required else f"[{each.name}]" for each in prompt.arguments or ())
    )


def _bind(prompt: types.Prompt, typed: str, command: str) -> tuple[dict[str, str], str]:
    """The arguments, by `name=value` or in order, and the text that has no place. The last takes all that is left."""
    free = [each.name for each in prompt.arguments or ()]
    arguments: dict[str, str] = {}
    rest = typed
    while free and (word := _WORD.match(rest)):
        after = rest[word.end() :].lstrip()
        is_named = word["key"] in free
        name = word["key"] if is_named else free[0]
        value = word["value"] if is_named else word[0]
        if len(free) == 1 and after and not is_named:
            value, after = rest, ""
        elif value == word["quoted"]:
            value = value[1:-1]
        free.remove(name)
        arguments[name], rest = value, after
    for each in prompt.arguments or ():
        if each.required and each.name in free:
            raise UsageError(f"{command} needs {each.name}; its arguments are {_hint(prompt)}")
    return arguments, rest


def _to_one_message(messages: list[types.PromptMessage]) -> list[object]:
    """A server's example dialogue is quoted, so that nothing in the history passes for the model's own words."""
    is_dialogue = any(message.role != "user" for message in messages)
    parts: list[object] = []
    for message in messages:
        parts += [f"{message.role.title()}:"] * is_dialogue + to_parts([message.content])
    return parts
