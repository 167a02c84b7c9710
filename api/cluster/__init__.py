"""A runtime whose agents run on Ray."""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import Sequence
from typing import Any, cast

from greenroom import runtime
from greenroom.actors.cluster import connection
from greenroom.actors.cluster.caller.fleet import Fleet
from greenroom.actors.cluster.caller.remote import ClusterRegistry
from greenroom.actors.cluster.placement import shard_of
from greenroom.actors.cluster.shard.actor import ShardSettings
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.runtime.stats import Stats
from greenroom.faces import blocking
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.options import expect
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name
from greenroom.runtime import AsyncRuntime, Runtime

_MAX_SHARDS = 4096


class AsyncCluster(AsyncRuntime):
    """`cluster.aio`: the methods of `Cluster` as coroutines, for any event loop."""

    _runtime: Cluster

    async def resize(self, shards: int, *, drain: float = 30) -> None:
        """Add or remove shards. One that is removed has `drain` seconds to finish its turns, and then they move."""
        check_seconds("drain", drain or None)
        fleet = self._runtime._fleet
        await fleet.ports.loop.start(fleet.resize(_check_shards(shards), drain or 0))

    async def stats(self) -> Stats:
        """The shards' figures added up, with the worst of their loops' lags."""
        fleet = self._runtime._fleet
        parts: list[Stats] = await fleet.ports.loop.start(fleet.ask_all("stats"))
        return Stats(
            sum(part.agents for part in parts),
            sum(part.running_turns for part in parts),
            sum(part.mailbox_depth for part in parts),
            sum(part.restarts for part in parts),
            max(part.loop_lag for part in parts),
        )


class Cluster(Runtime):
    """A `Runtime` whose agents are spread by name over Ray actors, its shards. It blocks until Ray is reached.

    A store on `localhost` is refused if a node is on another machine. A Ray that it starts ends with it, and keeps its
    access token in `~/.ray`. That Ray has no dashboard process, which would contact the clouds' metadata servers.

    Sub-agents and the turns of peers run on the asker's shard. Agents on different shards that wait for each other get
    `Deadlock` after about two seconds. A `register_provider` prefix must be importable on every node.

    Errors come back without tracebacks. If a typed `output` cannot be copied back, the caller gets `UsageError`, though
    the turn is stored as done. Subscribers get events in batches of 3 ms, and a stream's model runs at most about 1,300
    events ahead of its reader.

    Args:
        address: A Ray cluster's address. With none, it uses this process's Ray, or starts one on this machine.
        store: A `postgresql://` or `redis://` URL or, with no address, the path of an SQLite file.
        shards: How many. The default is one for each of Ray's cores.
        **settings: Those of `Runtime`. `threads` is for each shard.
    """

    aio: AsyncCluster

    def __init__(
        self,
        address: str | None = None,
        *,
        store: str | os.PathLike[str],
        shards: int | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        key: str | bytes | Sequence[str | bytes] | None = None,
        threads: int = 64,
        **settings: Any,
    ) -> None:
        expect("address", address, str | None, "the address of a Ray cluster")
        if not isinstance(store, str | os.PathLike):
            raise UsageError(
                "shards are separate processes, so they cannot share memory or a Store object; "
                "give a postgresql:// or a redis:// URL, or on one machine the path of an SQLite file"
            )
        if "clock" in settings:
            raise UsageError("shards are separate processes, so they cannot share a clock")
        super().__init__(store, loop=loop, key=key, threads=threads, **settings)
        self.aio = AsyncCluster(self)
        if self._is_read_only:  # It runs nothing, so it needs no shards.
            return
        shards = None if shards is None else _check_shards(shards)
        location = os.fsdecode(store)
        self._shard_settings = ShardSettings(location if "://" in location else os.path.abspath(location), key, threads)
        connection.join(self._shard_settings, address, location)
        self._first_size = shards or connection.cores()
        # Exit handlers run last to first, and the shards must be closed before Ray's own handler ends Ray.
        atexit.unregister(runtime.close_at_exit)
        atexit.register(runtime.close_at_exit)

    def _new_registry(self, loop: Loop) -> Registry:
        if self._is_read_only:
            return super()._new_registry(loop)
        return ClusterRegistry(self._shard_settings, self._first_size, loop, *self._settings)

    @property
    def _fleet(self) -> Fleet:
        if self._is_read_only:
            raise UsageError("a read-only cluster has no shards")
        return cast(ClusterRegistry, self._registry).fleet

    @property
    def shards(self) -> int:
        """How many shards there are."""
        return self._fleet.size

    def shard_of(self, name: str) -> int:
        """The number of the shard that an agent of this name is placed on."""
        return shard_of(check_name(name), self.shards)

    resize = blocking(AsyncCluster.resize)
    stats = blocking(AsyncCluster.stats)

    def __reduce__(self) -> tuple[Any, ...]:
        """A tool that refers to the cluster gets the runtime of the shard that it runs on."""
        return _runtime_of, (self._registry,)


def _runtime_of(registry: Registry) -> Runtime:
    found = Runtime()
    found._started = registry
    return found


def _check_shards(shards: object) -> int:
    if type(shards) is not int or not 1 <= shards <= _MAX_SHARDS:
        raise UsageError(f"shards is a whole number from 1 to {_MAX_SHARDS}; got {shards!r:.40}")
    return shards
