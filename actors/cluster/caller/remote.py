"""The caller's side of a cluster: a registry whose actors stand in for those on the shards."""

from __future__ import annotations

import asyncio
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from greenroom.actors import commands
from greenroom.actors.agent import AgentActor, Command
from greenroom.actors.cluster import connection
from greenroom.actors.cluster.caller.calls import Call, TicketCall
from greenroom.actors.cluster.caller.fleet import Fleet
from greenroom.actors.cluster.packing import Definition
from greenroom.actors.cluster.shard.actor import Settings
from greenroom.actors.features.branches import changes
from greenroom.actors.features.schedules.scheduler import Scheduler
from greenroom.actors.registry import Registry
from greenroom.actors.turns.tickets import Chore, Ticket
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox
from greenroom.protocol.errors import AgentStopped, Error
from greenroom.protocol.names import kind_of

_CHANGES_OPTIONS = (commands.configure, commands.subscribe, commands.unsubscribe)


class RemoteActor(AgentActor):
    """Holds an agent's options and checks its messages, as its actor would, and passes the work to its shard."""

    registry: ClusterRegistry

    def __init__(self, name: str, options: Options, registry: ClusterRegistry, packed: bytes) -> None:
        super().__init__(name, options, registry)
        self.definition = Definition(packed, {})

    def submit(self, ticket: Ticket, *, waits: bool = False) -> None:
        self._post(ticket)

    # On the loop

    def on_receive(self, message: Command | Ticket | Chore) -> Any:
        if isinstance(message, Ticket):
            return self._pass_ticket(message)
        if isinstance(message, Chore):
            try:
                self._ask("chore", message.work, repeatable=False).pass_to(message.outcome)
            except Error as error:
                message.outcome.fail(error)
            return message.outcome
        if message.function is commands.stop:
            return commands.stop(self)
        if message.function in _CHANGES_OPTIONS:
            return self._change_options(message)
        if message.function is changes.fork:
            return self._adopt_fork(self._ask("command", tuple(message), repeatable=False))
        return self._ask("command", tuple(message))

    def _ask(self, method: str, work: object, *, repeatable: bool = True) -> Outcome[Any]:
        fleet = self.registry.fleet
        return fleet.ask(self.name, Call(method, self.name, fleet.packer.pack(work), repeatable=repeatable))

    def _pass_ticket(self, ticket: Ticket) -> Outcome[Any]:
        call = TicketCall(self.name, ticket)
        key = str(call.number)
        self.driver.callers.waiting[key] = [ticket]  # So that it counts towards `Limits.mailbox`.
        self.registry.fleet.ask(self.name, call).when_done(lambda _: self.driver.callers.waiting.pop(key, None))
        return ticket.outcome

    async def _adopt_fork(self, made: Outcome[str]) -> AgentActor:
        name = await made
        return self.registry.find(name) or self.registry.spawn(name, self.driver.options)

    def _change_options(self, command: Command) -> Outcome[Any]:
        driver, fleet = self.driver, self.registry.fleet
        options, before = driver.options, self._given()
        command.function(self, *command.arguments)
        try:
            self.definition = self._changed_definition(before, self._given())
        except Error:
            driver.options = options  # Subscribers stay with the caller, so they can always be packed.
            raise
        fleet.declare(self.name, self.definition)
        # Once more, to its own shard, for the answer.
        return fleet.ask(self.name, Call("declare", self.name, self.definition))

    def _changed_definition(self, before: dict[str, Any], after: dict[str, Any]) -> Definition:
        pack = self.registry.fleet.packer.pack
        first, packed, added_tools = self.definition
        changed = [option for option in before | after if before.get(option) is not after.get(option)]
        if "tools" in changed and (added := _additions(before.get("tools"), after.get("tools"))):
            changed.remove("tools")
            added_tools += (pack(added),)
        elif "tools" in changed:
            added_tools = ()
        return Definition(first, packed | {option: pack(after.get(option)) for option in changed}, added_tools)

    def _given(self) -> dict[str, Any]:
        return {**self.driver.options.given, "subscribers": self.driver.own_outlets()}

    async def _shut_down(self, reason: Error) -> None:
        if not self.registry.fleet.is_closed:
            with suppress(AgentStopped):  # A shard that has gone for good runs nothing.
                await self.registry.fleet.stop(self.name, reason, self.driver.deletion is not None)
        await super()._shut_down(reason)


def _additions(before: Toolbox | None, after: Toolbox | None) -> Sequence[tuple[str | None, Any]]:
    """The entries that were added to some tools, if nothing else has changed."""
    if before and after and before.entries and all(map(operator.is_, before.entries, after.entries)):
        return after.entries[len(before.entries) :]
    return ()


class _FarScheduler(Scheduler):
    """Stands for a shard's scheduler in the commands that are sent there."""

    def declare(self, agent: str, options: Options, now: float) -> None:
        """The agent's shard does this when it gets the options."""


class ClusterRegistry(Registry):
    """It runs no turn. It opens the store for what concerns no single agent, such as listing them."""

    def __init__(self, settings: Settings, shards: int, *local: Any) -> None:
        super().__init__(*local)
        self.fleet = Fleet(self, settings, shards)
        self._scheduler = _FarScheduler(self)
        self._packed_kinds: dict[str, bytes] = {}
        self.services.loop.soon(self.fleet.start)

    def spawn(self, name: str, options: Options) -> AgentActor:
        with self._lock:
            actor = super().spawn(name, options)
            assert isinstance(actor, RemoteActor)
            self.services.loop.soon(self.fleet.declare, name, actor.definition)
        return actor

    def define(self, kind: str, options: Options) -> None:
        packed = self.fleet.packer.pack(options)
        with self._lock:
            super().define(kind, options)
            self._packed_kinds[kind] = packed
            self.services.loop.soon(self.fleet.declare_kind, kind, packed)

    def _start(self, name: str, options: Options) -> AgentActor:
        self._check_open()
        kind = kind_of(name)
        packed = self._packed_kinds[kind] if options is self.kinds.get(kind) else self.fleet.packer.pack(options)
        return RemoteActor(name, options, self, packed)

    def _keep_sweeping(self) -> None:
        """The shards look for work in the store."""

    async def _close(self, drain: float) -> None:
        await self.fleet.close(drain)
        await super()._close(0)
        await asyncio.to_thread(connection.leave, self.fleet.settings)
