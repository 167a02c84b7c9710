"""All that the server and the command line need of the engine, and that no public call gives."""

from __future__ import annotations

from collections.abc import Sequence

from greenroom.actors.features.runs import Runs, erase_after
from greenroom.actors.features.served.one_offs import OneOffs
from greenroom.actors.features.served.pauses import Progress, progress
from greenroom.actors.runtime.remote_turns import RemoteTurns
from greenroom.agent import Agent
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.conversation.messages import Message, to_messages
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.names import depth_of, is_run, kind_of
from greenroom.protocol.shares import Owner, Shares, owner_of
from greenroom.runtime import Runtime
from greenroom.server.feed import Feed
from greenroom.turn import Turn


def named_agents(runtime: Runtime) -> list[str]:
    """The agents that were spawned by name, as opposed to a kind's conversations, children and runs."""
    names, kinds = (actor.name for actor in runtime._registry.actors()), runtime.kinds()
    return sorted(name for name in names if not (depth_of(name) or is_run(name) or kind_of(name) in kinds))


class Engine:
    """It must not be made before the application has chosen the runtime's loop."""

    def __init__(self, runtime: Runtime, feed: Feed, pause_seconds: float) -> None:
        self._registry = runtime._registry
        self._ports = self._registry.ports
        self._owners: dict[str, Owner] = {}
        self.is_durable: bool = self._ports.store.durable
        self.one_offs = OneOffs(self._registry, pause_seconds)
        self.remote_turns = RemoteTurns(self._registry)
        self.ready = self._ports.loop.start(self._attach(feed))

    async def _attach(self, feed: Feed) -> None:
        """A public subscriber gets its events late, and is not told when the runtime closes."""
        await self._registry.subscribe(feed)
        self._ports.closers[feed] = feed.close
        self._ports.service(Runs).keep_sweeping()
        self.one_offs.keep_sweeping()
        self.remote_turns.keep_in(feed)

    def has_room(self, owner: Owner, places: int) -> bool:
        """Whether the owner may set one more agent to work. Each that is working holds a place."""
        if Shares.allow_anyone(places, len(self._ports.activity.busy)):
            return True
        busy = self._registry.busy()
        self._owners = {actor.name: self._owners.get(actor.name) or owner_of(actor.name) for actor in busy}
        return Shares.among(places, self._owners.values()).allows(owner)

    def to_messages(self, history: Sequence[JsonObject]) -> list[Message]:
        return to_messages(history, self._ports.clock.now())

    async def progress(self, agent: Agent) -> Progress:
        return await agent._actor.read(progress)

    def runs_here(self, agent: Agent) -> bool:
        return getattr(agent._actor, "turn", None) is not None

    async def runs_elsewhere(self, agent: Agent) -> bool:
        if not self.is_durable:
            return False
        return await self._ports.loop.start(self._ports.leases.is_anothers(agent.name))

    def send(
        self, agent: Agent, message: Content, context: Json, overrides: JsonObject, turn_id: str | None = None
    ) -> Turn:
        """`agent.send`, with settings that only a server gives a turn."""
        request = agent._actor.new_submit(message, turn_id, context=context, overrides=overrides or None)
        if is_run(agent.name):
            erase_after(agent._actor, request.waiter)
        return agent._send(Turn, request)
