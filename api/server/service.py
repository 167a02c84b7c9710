"""A runtime as one caller sees it. Every route finds its agents, and starts its turns, through here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from greenroom.actors import commands
from greenroom.actors.agent import AgentActor
from greenroom.actors.registry import Registry
from greenroom.actors.turns.tickets import Ticket
from greenroom.agent import Agent
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import AgentNotFound, Error, UsageError
from greenroom.protocol.events import Event
from greenroom.protocol.names import check_name, check_own_name, depth_of, kind_of, name_in_kind
from greenroom.protocol.replies import Reply
from greenroom.runtime import Runtime
from greenroom.server import one_offs
from greenroom.server.access import Access, tenant_in
from greenroom.server.feed import Feed, Reader
from greenroom.server.web.errors import Problem, Refused, explain
from greenroom.server.web.withholding import event_without_causes


class Service:
    """What all callers share. It must not be made before the application has chosen the runtime's loop."""

    def __init__(self, runtime: Runtime, replay_bytes: int, max_turns: int) -> None:
        self.runtime = runtime
        self.registry = runtime._registry
        self.feed = Feed(replay_bytes)
        self.one_offs = one_offs.OneOffs(self.registry)
        self.max_turns = max_turns
        self.ready = self.registry.services.loop.start(self._attach())

    async def _attach(self) -> None:
        services = self.registry.services
        await services.subscribe(self.feed)
        services.closers.update({self.feed: self.feed.close, self.one_offs: self.one_offs.close})
        self.one_offs.sweep()


class Run(NamedTuple):
    """A turn that a caller waits for."""

    outcome: Outcome[Reply]
    reader: Reader
    """It was made first, so it misses none of the turn's events."""
    turn: str | None
    """The turn's id, or `None` for whichever the agent is running."""


def named_agents(registry: Registry) -> list[str]:
    """The agents that were spawned by name, as opposed to a kind's conversations, children and one-offs."""
    names = (actor.name for actor in registry.actors())
    return sorted(
        name
        for name in names
        if not (depth_of(name) or name.startswith(one_offs.PREFIX) or kind_of(name) in registry.kinds)
    )


class Caller:
    def __init__(self, service: Service, access: Access, last_event_id: str | None) -> None:
        self.service = service
        self.access = access
        self.last_event_id = last_event_id
        self.has_run = False
        """Whether the request has started a turn, so that sending it again would repeat the turn's effects."""
        self._registry = service.registry

    def kinds(self) -> list[str]:
        return sorted(filter(self.access.allows_kind, self.service.runtime.kinds()))

    def models(self) -> list[str]:
        """What a one-off conversation can be made from."""
        return sorted({*self.kinds(), *filter(self.access.allows, named_agents(self._registry))})

    def check(self, name: str) -> str:
        """Another's agent is reported as a missing one is, so that its name gives nothing away."""
        if not self.access.allows(check_name(name)):
            raise self._missing(name)
        return name

    async def existing(self, name: str) -> Agent:
        self.check(name)
        try:
            return await self.service.runtime.aio.get(name)
        except AgentNotFound:
            raise self._missing(name) from None

    async def to_answer(self, name: str) -> Agent:
        """An existing agent, whose turn the caller is about to set going again."""
        agent = await self.existing(name)
        if not self.access.everything:
            await agent._actor.command(commands.be_discreet)
        return agent

    def _missing(self, name: str) -> Error:
        """It depends only on the name and the caller's kinds, never on what exists."""
        kinds, (kind, _, key) = self.kinds(), name.partition("/")
        if name in kinds:
            return AgentNotFound(f"{name!r:.200} is a kind; {self.how_to_name(name)}")
        if key and kind in kinds and not (kind_of(name) or depth_of(name)):
            right = name_in_kind(kind, key)
            return UsageError(f"%, / and ~ are escaped in a key, so the name is {right!r}; a URL encodes that again")
        if kind in kinds and self.access.tenant is not None and not tenant_in(name):
            return AgentNotFound(f"there is no agent named {name!r:.200}; {self.how_to_name(kind)}")
        return AgentNotFound(f"there is no agent named {name!r:.200}")

    def how_to_name(self, kind: str) -> str:
        key = "KEY" if self.access.tenant is None else f"{self.access.tenant}:KEY"
        return f"name a conversation, such as {name_in_kind(kind, key)!r}"

    def shown(self, event: Event) -> Event:
        """An event as the caller may see it."""
        return event if self.access.everything else event_without_causes(event)

    def problem(self, error: Exception) -> Problem:
        """What the caller may know of a turn's error."""
        return explain(error, is_operator=self.access.everything)[1]

    async def send(self, name: str, given: Json, key: str | None = None, **settings: Any) -> Run:
        """Start a turn in a stored conversation, which may be a kind's new one. It returns once that is stored."""
        check_own_name(self.check(name))
        self._check_room()
        if key is not None:
            settings["key"] = check_name(key, "a key")
        actor = self._registry.find(name) or (await self.existing(name))._actor
        return await self._submit(actor, self._ticket(actor, given, **settings))

    async def send_once(self, model: str, history: Sequence[JsonObject], message: Content) -> Run:
        """Start a turn in a conversation of its own, with the options of a kind or an agent."""
        registry, made = self._registry, self.service.one_offs
        options = registry.kinds.get(model) if self.access.allows_kind(model) else None
        if options is None:
            check_own_name(self.check(model))
            if (source := registry.running(model)) is None:
                raise AgentNotFound(f"there is no agent named {model!r:.200}")
            options = source.driver.options
        self._check_room()
        actor, ticket = made.start(options, to_messages(history, registry.services.clock.now())), None
        try:
            ticket = self._ticket(actor, message)
        finally:
            made.erase_after(actor, None if ticket is None else ticket.outcome)
        return await self._submit(actor, ticket)

    def _ticket(self, actor: AgentActor, given: Json, **settings: Any) -> Ticket:
        return actor.ticket(given, context=self.access.context, discreet=not self.access.everything, **settings)

    async def _submit(self, actor: AgentActor, ticket: Ticket) -> Run:
        feed = self.service.feed
        is_new = ticket.request is not None and ticket.request.key is None  # A key may name the running turn.
        reader = feed.reader(actor.name, feed.id_of(feed.count) if is_new else None)
        accepted = ticket.accepted = Outcome[None](ticket.outcome.loop)
        try:
            actor.submit(ticket)
        except Exception as error:
            ticket.settle(error)
        await accepted
        self.has_run = True
        return Run(ticket.outcome, reader, ticket.turn_id)

    def _check_room(self) -> None:
        if len(self._registry.services.busy) >= self.service.max_turns:
            raise Refused(429, f"{self.service.max_turns} agents are working, which is the server's max_turns")
