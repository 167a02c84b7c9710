"""Changing an agent's options, tools and subscribers."""

from __future__ import annotations

from typing import Unpack

from greenroom.actors.features.scripts.syntax import check_syntax
from greenroom.agent.conversation import AsyncConversation
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.handlers.configuring import changed, read_ahead
from greenroom.handlers.delivery.subscribers import Subscriber, to_outlet
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox, to_toolbox
from greenroom.keywords import ChangedOptions


class AsyncSettings(AsyncConversation):
    async def configure(self, /, **options: Unpack[ChangedOptions]) -> None:
        """Change any of the options of `spawn`, from the next model or tool call on. `None` restores a default."""
        history = options.pop("history", None)
        changes = await read_ahead(options)
        await check_syntax(self._actor.ports, changes)
        await self._actor.configure(lambda now: changed(now, changes))
        if history is not None:
            await self.set_history(history)

    async def add_tools(self, /, *tools: object, **named: object) -> None:
        """Give the agent more tools."""
        added = await off_loop(lambda: to_toolbox(tools).plus(to_toolbox(named)))
        await self._actor.configure(lambda now: changed(now, {"tools": _own_tools(now).plus(added)}))

    async def remove_tools(self, *tools: object) -> None:
        """Take tools away, each given by its name or as it was added."""
        await self._actor.configure(lambda now: changed(now, {"tools": _own_tools(now).minus(tools)}))

    async def subscribe(self, target: Subscriber) -> None:
        """Send every event from now on to a `pykka.ActorRef` or a callable."""
        await self._actor.subscribe(to_outlet(target))

    async def unsubscribe(self, target: Subscriber) -> None:
        """Stop sending events to a subscriber."""
        await self._actor.unsubscribe(to_outlet(target).target)


def _own_tools(options: Options) -> Toolbox:
    """Without those that features have added."""
    return to_toolbox(options.given.get("tools", ()))


class SettingCalls(Handle):
    configure = blocking(AsyncSettings.configure)
    add_tools = blocking(AsyncSettings.add_tools)
    remove_tools = blocking(AsyncSettings.remove_tools)
    subscribe = blocking(AsyncSettings.subscribe)
    unsubscribe = blocking(AsyncSettings.unsubscribe)
