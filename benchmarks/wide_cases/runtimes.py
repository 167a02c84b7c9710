"""Where a case runs. Each is a context manager that gives a runtime with no agents."""

import asyncio
import os
from contextlib import ExitStack, contextmanager
from functools import cache

from timing import counted, temporary_store

import greenroom

shared = ExitStack()
"""What lasts for the whole run."""


@contextmanager
def on_sqlite():
    with temporary_store() as store, greenroom.Runtime(store) as rt:
        yield rt


@cache
def _cluster():
    """One shard on SQLite, whose CPU counts from now on. That of Ray's own processes does not."""
    cluster = shared.enter_context(greenroom.Cluster(store=shared.enter_context(temporary_store()), shards=1))
    probe = cluster.spawn("probe", llm=lambda prompt: str(os.getpid()))
    shared.enter_context(counted(int(probe.chat("Which process?").content)))
    probe.delete()
    return cluster


@contextmanager
def on_cluster():
    """Ray and a shard take seconds to start, so all cases use the same ones, and leave them empty."""

    async def empty():
        await asyncio.gather(*(agent.aio.delete() for agent in await _cluster().aio.agents()))

    try:
        yield _cluster()
    finally:
        asyncio.run(empty())


RUNTIMES = {"blocking": greenroom.Runtime, "SQLite": on_sqlite, "cluster": on_cluster}
