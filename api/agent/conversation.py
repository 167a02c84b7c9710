"""Reading and changing an agent's history."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial

from greenroom.actors import commands
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.data import JsonObject
from greenroom.protocol.messages import to_messages


class AsyncConversation(Handle):
    async def history(self) -> list[JsonObject]:
        """The conversation, as plain dicts with `id`, `role`, `content` and `timestamp`."""
        messages: list[JsonObject] = await self._actor.command(commands.history)
        return messages

    async def set_history(self, messages: Iterable[object]) -> None:
        """Go on from these message dicts instead, once earlier turns have ended. `state` starts afresh."""
        await self._actor.between_turns(partial(commands.replace_history, to_messages(messages, time.time())))

    async def clear_history(self) -> None:
        """Start afresh, once earlier turns have ended."""
        await self.set_history([])


class Conversation(Handle):
    history = blocking(AsyncConversation.history)
    set_history = blocking(AsyncConversation.set_history)
    clear_history = blocking(AsyncConversation.clear_history)
