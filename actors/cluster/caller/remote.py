"""The caller's side of a cluster: a registry whose actors stand in for those on the shards."""

from __future__ import annotations

import asyncio
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import msgspec

from greenroom.actors.agent import answers
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Configure, Edit, Perform, Stop, Subscribe, Unsubscribe, Watch
from greenroom.actors.agent.waiters import Interest, refuse
from greenroom.actors.cluster import connection
from greenroom.actors.cluster.caller.calls import ShardCall, TurnCall
from greenroom.actors.cluster.caller.fleet import Fleet
from greenroom.actors.cluster.packing import PackedDefinition
from greenroom.actors.cluster.shard.actor import ShardSettings
from greenroom.actors.features.branches import changes
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox
from greenroom.protocol.errors import AgentStopped, Error
from greenroom.protocol.names import kind_of


class RemoteActor(AgentAddress):
    """Holds an agent's options and checks its messages, as its actor would, and passes the work to its shard."""

    def __init__(self, name: str, options: Options, fleet: Fleet, packed: bytes) -> None:
        super().__init__(name, options, fleet.ports)
        self._fleet = fleet
        self._open_calls = 0
        self.definition = PackedDefinition(packed, {})

    def waiting(self) -> int:
        return self._open_calls

    def on_receive(self, message: Any) -> Any:
        try:
            return self._pass_on(message)
        except Exception as error:
            return refuse(message, error)

    def _pass_on(self, message: Any) -> Outcome[Any] | None:
        fleet = self._fleet
        if isinstance(message, Interest):
            attachment = message.waiter.attachment and fleet.packer.pack(message.waiter.attachment)
            self._open_calls += 1
            fleet.ask(self.name, TurnCall(self.name, message, cast(bytes | None, attachment))).when_done(
                self._count_answer
            )
            return message.waiter.outcome
        if isinstance(message, Perform) and message.work is answers.answer:
            question_id, decision, waiter = message.arguments  # The call settles the waiter itself.
            fleet.ask(self.name, TurnCall(self.name, Watch(None, waiter), answer=(question_id, decision)))
        elif isinstance(message, Stop):
            self.ports.run(partial(self._stop_everywhere, message), lambda _: self._leave())
        elif isinstance(message, Configure | Subscribe | Unsubscribe):
            self._change_options(message).pass_to(message.outcome)
        else:
            is_fork = isinstance(message, Perform) and message.work is changes.fork
            packed = fleet.packer.pack((type(message), msgspec.structs.astuple(message)[:-1]))
            call = ShardCall("ask", self.name, packed, repeatable=not (is_fork or isinstance(message, Edit)))
            answer = fleet.ask(self.name, call)
            (self.loop.start(self._adopt_fork(answer)) if is_fork else answer).pass_to(message.outcome)
        return None

    def _count_answer(self, _outcome: object) -> None:
        self._open_calls -= 1

    async def _adopt_fork(self, made: Outcome[str]) -> AgentAddress:
        name, registry = await made, Registry.of(self)
        return registry.find(name) or registry.spawn(name, self.options)

    def _change_options(self, message: Configure | Subscribe | Unsubscribe) -> Outcome[Any]:
        options, before = self.options, self._given()
        self._change_settings(message)
        try:
            self.definition = self._changed_definition(before, self._given())
        except Error:
            self.options = options  # Subscribers stay with the caller, so they can always be packed.
            raise
        self._fleet.declare(self.name, self.definition)
        # Once more, to its own shard, for the answer.
        return self._fleet.ask(self.name, ShardCall("declare", self.name, self.definition))

    def _changed_definition(self, before: dict[str, Any], after: dict[str, Any]) -> PackedDefinition:
        pack = self._fleet.packer.pack
        first, packed, added_tools = self.definition
        changed = [option for option in before | after if before.get(option) is not after.get(option)]
        if "tools" in changed and (added := _additions(before.get("tools"), after.get("tools"))):
            changed.remove("tools")
            added_tools += (pack(added),)
        elif "tools" in changed:
            added_tools = ()
        return PackedDefinition(first, packed | {option: pack(after.get(option)) for option in changed}, added_tools)

    def _given(self) -> dict[str, Any]:
        return {**self.options.given, "subscribers": self.publisher.own_outlets(self.options)}

    async def _stop_everywhere(self, stop: Stop) -> None:
        if not self._fleet.is_closed:
            with suppress(AgentStopped):  # A shard that has gone for good runs nothing.
                await self._fleet.stop(self.name, stop.reason, stop.erase is not None)
        if stop.erase is not None:
            await stop.erase()


def _additions(before: Toolbox | None, after: Toolbox | None) -> Sequence[tuple[str | None, Any]]:
    """The entries that were added to some tools, if nothing else has changed."""
    if before and after and before.entries and all(map(operator.is_, before.entries, after.entries)):
        return after.entries[len(before.entries) :]
    return ()


class ClusterRegistry(Registry):
    """It runs no turn. It opens the store for what concerns no single agent, such as listing them."""

    runs_turns = False

    def __init__(self, settings: ShardSettings, shards: int, *local: Any) -> None:
        super().__init__(*local)
        self.fleet = Fleet(self, settings, shards)
        self._packed_kinds: dict[str, bytes] = {}
        self.ports.loop.soon(self.fleet.start)

    def spawn(self, name: str, options: Options) -> AgentAddress:
        with self._lock:
            actor = super().spawn(name, options)
            assert isinstance(actor, RemoteActor)
            self.ports.loop.soon(self.fleet.declare, name, actor.definition)
        return actor

    def define(self, kind: str, options: Options) -> None:
        packed = self.fleet.packer.pack(options)
        with self._lock:
            super().define(kind, options)
            self._packed_kinds[kind] = packed
            self.ports.loop.soon(self.fleet.declare_kind, kind, packed)

    def _start(self, name: str, options: Options, wakes: bool = True) -> AgentAddress:
        self.check_open()
        kind = kind_of(name)
        packed = self._packed_kinds[kind] if options is self.kinds.get(kind) else self.fleet.packer.pack(options)
        return RemoteActor(name, options, self.fleet, packed)

    def _keep_sweeping(self) -> None:
        """The shards look for work in the store."""

    async def _close(self, drain: float) -> None:
        await self.fleet.close(drain)
        await super()._close(0)
        await asyncio.to_thread(connection.leave, self.fleet.settings)
