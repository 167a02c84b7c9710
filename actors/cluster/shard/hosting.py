"""A shard's agents. It knows the options of all the cluster's, so that any of them can be another's peer here."""

from __future__ import annotations

from array import array
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.cluster.packing import PackedDefinition, unpack
from greenroom.actors.cluster.placement import shard_of
from greenroom.actors.cluster.shard.outbox import FarSubscriber, Outbox
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.configuring import changed, fold
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox, to_toolbox
from greenroom.protocol.errors import Error, UsageError, describe
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import kind_of


class ShardRegistry(Registry):
    """Only the agents that are placed here start unasked. The store's fencing keeps a second copy of one safe."""

    def __init__(self, index: int, outbox: Outbox, *settings: Any) -> None:
        super().__init__(*settings)
        self._index = index
        self._shards = 0
        self._outbox = outbox
        self._definitions: dict[str, PackedDefinition] = {}
        self._applied: dict[str, PackedDefinition] = {}
        self._packed_kinds: dict[str, bytes] = {}
        self._broken_kinds: dict[str, Error] = {}
        self._numbered: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def resize(self, shards: int) -> None:
        self._shards = shards
        for name in list(self._definitions):
            self._start_if_placed_here(name)

    def declare_kind(self, kind: str, packed: bytes) -> None:
        self._packed_kinds[kind] = packed
        try:
            self.define(kind, self.unpack(packed))
        except Error as error:
            self._broken_kinds[kind] = error

    def declare(self, name: str, definition: PackedDefinition) -> None:
        first = self._definitions[name].first if name in self._definitions else self._packed_kinds.get(kind_of(name))
        self._definitions[name] = definition
        if actor := self.running(name):
            if definition.first != first:  # It was started here as one of a kind, or as a fork.
                options = self.unpack(definition.first)
                actor.configure(lambda _: options)
            self._apply_changes(actor, definition)
        else:
            self._start_if_placed_here(name)

    def forget(self, name: str) -> None:
        self._definitions.pop(name, None)
        self._applied.pop(name, None)

    def find(self, name: str) -> AgentAddress | None:
        with self._lock:
            if self.running(name) is None and name in self._definitions:
                # It is out of the table meanwhile, since its options may hold a handle with its own name.
                definition = self._definitions.pop(name)
                try:
                    options = self.unpack(definition.first)
                finally:
                    self._definitions[name] = definition
                if packed := definition.changes.get("schedules"):  # Or the first ones would be stored again.
                    options = changed(options, {"schedules": self.unpack(packed)})
                self._applied.pop(name, None)
                self._apply_changes(self.spawn(name, options), definition)
            actor = super().find(name)
        if actor is None and kind_of(name) in self._broken_kinds:
            raise UsageError(str(self._broken_kinds[kind_of(name)]))
        return actor

    async def load(self, name: str) -> AgentAddress:
        return self.find(name) or await super().load(name)

    def options_of(self, name: str) -> Options | None:
        """The sweeper and the scheduler ask this, and so leave other shards' agents alone."""
        return super().options_of(name) if self._looks_after(name) else None

    def tell(self, name: str, message: object) -> None:
        if self._looks_after(name):
            with suppress(UsageError):  # Its options cannot be loaded, which its callers are told.
                super().tell(name, message)

    def unpack(self, packed: bytes) -> Any:
        try:
            return unpack(packed, self._resolve)
        except Error:
            raise
        except Exception as error:
            raise UsageError(
                f"a shard could not load what it was sent. {describe(error)}. Every node needs the same modules"
            ) from error

    def _resolve(self, reference: tuple[Any, ...]) -> object:
        match reference:
            case "agent", name:
                return self.find(name) or self.without_code(name)
            case "outlets", numbers:
                return tuple(self._numbered.get(number) or self._new_outlet(number) for number in array("Q", numbers))
            case "shared", number, packed:
                found = self._numbered.get(number)
                return self._numbered.setdefault(number, self.unpack(packed)) if found is None else found
        return self

    def _new_outlet(self, number: int) -> FarSubscriber:
        outlet = self._numbered[number] = FarSubscriber(self._outbox, number)
        return outlet

    def _looks_after(self, name: str) -> bool:
        """Those that are placed here, and for as long as they work here, children and peers."""
        actor = self.running(name)
        return (actor is not None and actor in self.ports.activity.busy) or self._is_placed_here(name)

    def _is_placed_here(self, name: str) -> bool:
        return self._shards > 0 and shard_of(name, self._shards) == self._index

    def _start_if_placed_here(self, name: str) -> None:
        try:
            if self._is_placed_here(name):
                self.find(name)
        except Error as error:  # Each call to the agent gets this too.
            log(WARNING, "agent not started", agent=name, error=str(error))

    def _apply_changes(self, actor: AgentAddress, definition: PackedDefinition) -> None:
        _, applied, had_tools = self._applied.get(actor.name) or PackedDefinition(definition.first, {})
        names = {name for name, new in definition.changes.items() if applied.get(name) != new}
        if "tools" in names or definition.added_tools[: len(had_tools)] != had_tools:
            names, had_tools = names | {"tools"}, ()
        changes = {name: self.unpack(definition.changes[name]) for name in names}
        if added := [entry for packed in definition.added_tools[len(had_tools) :] for entry in self.unpack(packed)]:
            changes["tools"] = (changes.get("tools") or to_toolbox(actor.options.given.get("tools", ()))).plus(
                Toolbox(added)
            )
        if changes:
            given = {name: value for name, value in {**actor.options.given, **changes}.items() if value is not None}
            options = fold(given)
            actor.configure(lambda _: options)
            self._applied[actor.name] = definition
