"""The runtime, which starts agents and holds what they share."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from typing_extensions import TypeForm

from greenroom.actors.features.scripts.syntax import check_syntax
from greenroom.actors.features.wiring import with_features
from greenroom.actors.runtime import listing
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.runtime.stats import Stats, measure
from greenroom.actors.stores import Store, to_store
from greenroom.agent import Agent
from greenroom.faces import blocking
from greenroom.handlers.checks import check_count
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.waiting import run_blocking
from greenroom.handlers.configuring import changed, fold, read_ahead
from greenroom.handlers.delivery.subscribers import Subscriber, to_outlet
from greenroom.handlers.options import Options, expect
from greenroom.keywords import AgentOptions, JsonSchema, RunOptions
from greenroom.kind import Kind, await_run
from greenroom.protocol.errors import AgentStopped, Error
from greenroom.protocol.generics import DepsT, ValueT
from greenroom.protocol.names import check_name
from greenroom.protocol.replies import Question, Reply

if TYPE_CHECKING:
    from greenroom.actors.features.checks.check import Obstacle
    from greenroom.handlers.features.memory.entries import Embed
    from greenroom.memory import MemorySpace

_EXIT_SECONDS = 2

all_read_only = ContextVar("greenroom.all_read_only", default=False)
"""Set while a command imports an application that it only wants to look at."""
make_registry: ContextVar[Callable[..., Registry]] = ContextVar("greenroom.make_registry", default=Registry)
"""Set while a command imports an application whose agents it has yet to set up."""

_lock = threading.RLock()
_on_own_threads: set[Registry] = set()
_default: list[Runtime] = []


class AsyncRuntime:
    """`runtime.aio`: the methods of `Runtime` as coroutines, for any event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @overload
    async def spawn(
        self, name: str, *, output: TypeForm[ValueT], **options: Unpack[AgentOptions[ValueT, DepsT]]
    ) -> Agent[ValueT]: ...
    @overload
    async def spawn(
        self, name: str, *, output: JsonSchema | None = None, **options: Unpack[AgentOptions[Any, DepsT]]
    ) -> Agent: ...
    async def spawn(self, name: str, **options: Any) -> Agent:
        """The same as `Runtime.spawn`."""
        options = await read_ahead(options)
        await check_syntax(self._runtime._registry.ports, options)
        return self._runtime.spawn(name, **options)

    @overload
    async def define(
        self, kind: str, *, output: TypeForm[ValueT], **options: Unpack[AgentOptions[ValueT, DepsT]]
    ) -> Kind[ValueT]: ...
    @overload
    async def define(
        self, kind: str, *, output: JsonSchema | None = None, **options: Unpack[AgentOptions[Any, DepsT]]
    ) -> Kind: ...
    async def define(self, kind: str, **options: Any) -> Kind:
        """The same as `Runtime.define`."""
        options = await read_ahead(options)
        await check_syntax(self._runtime._registry.ports, options)
        return self._runtime.define(kind, **options)

    @overload
    async def run(
        self, message: object, *, output: TypeForm[ValueT], **options: Unpack[RunOptions[ValueT, DepsT]]
    ) -> Reply[ValueT]: ...
    @overload
    async def run(
        self, message: object, *, output: JsonSchema | None = None, **options: Unpack[RunOptions[Any, DepsT]]
    ) -> Reply: ...
    async def run(self, message: object, *, timeout: float | None = None, **options: Any) -> Reply:
        """Run one turn with these options, in a conversation of its own that is erased when it ends.

        It takes the options of `spawn`, and `context` and `timeout` as `chat` does. `deps` is a function or an object.
        For many runs with the same options, `define` a kind, which reads them once.
        """
        settings: dict[str, Any] = {name: options.pop(name) for name in ("context", "history") if name in options}
        if not callable(options.get("deps")):
            settings["deps"] = options.pop("deps", None)
        runtime, options = self._runtime, await read_ahead(options)
        await check_syntax(runtime._registry.ports, options)
        return await await_run(runtime._registry, changed(runtime._defaults, options), message, timeout, settings)

    async def load(self, source: object, **options: Any) -> list[Agent]:
        """The same as `Runtime.load`, with the files read on a thread."""
        return await asyncio.to_thread(self._runtime.load, source, **options)

    async def memory(self, namespace: str, *, embed: Embed | None = None) -> MemorySpace:
        """The same as `Runtime.memory`, with its code imported on a thread."""
        return await asyncio.to_thread(self._runtime.memory, namespace, embed=embed)

    async def get(self, name: str) -> Agent:
        """The agent of this name. If it is only in the store, it can be read and answered, but not run."""
        registry = self._runtime._registry
        actor = registry.running(check_name(name))
        if actor is None:
            loading = registry.load(name)
            actor = await (registry.ports.loop.start(loading) if registry.ports.store.durable else loading)
        return Agent(actor)

    async def agents(self, prefix: str = "", after: str | None = None, limit: int | None = None) -> list[Agent]:
        """Every agent that is running, and every conversation in a durable store, by name. It pages as `summaries`."""
        registry = self._runtime._registry
        names = await listing.names(registry, prefix, after, limit)
        if registry.ports.store.durable:
            return [Agent(registry.find(name) or registry.without_code(name)) for name in names]
        return [Agent(actor) for name in names if (actor := registry.running(name))]

    async def summaries(
        self, prefix: str = "", after: str | None = None, limit: int | None = 100
    ) -> list[listing.Summary]:
        """The name, kind and state of running and stored agents, by name. No conversation is read.

        Args:
            prefix: Only names that start with this.
            after: Only names past this one. Give the last name of a page to get the next.
            limit: The size of a page, or `None` for all.
        """
        registry = self._runtime._registry
        names = await listing.names(registry, prefix, after, limit)
        return await registry.ports.loop.start(listing.summarise(registry, names))

    async def kinds(self) -> dict[str, Kind]:
        """The same as `Runtime.kinds`, which never waits."""
        return self._runtime.kinds()

    async def stats(self) -> Stats:
        """Live agents, running turns, mailbox depth, restarts and the event loop's lag, as they are now."""
        registry = self._runtime._registry
        return await registry.ports.loop.start(measure(registry, time.perf_counter()))

    async def subscribe(self, target: Subscriber) -> None:
        """Send every event of every agent from now on to a `pykka.ActorRef` or a callable."""
        registry = self._runtime._registry
        await registry.ports.loop.start(registry.subscribe(to_outlet(target)))

    async def unsubscribe(self, target: Subscriber) -> None:
        """Undo `subscribe`."""
        registry = self._runtime._registry
        await registry.ports.loop.start(registry.unsubscribe(to_outlet(target).target))

    async def pending(self, prefix: str = "") -> list[Question]:
        """The open questions in the store, oldest first. Give each answer to `get(question.agent)`.

        Args:
            prefix: Only those of agents whose names start with this. No others are read.
        """
        registry = self._runtime._registry
        return await registry.ports.loop.start(listing.open_questions(registry, prefix))

    async def check(self) -> list[Obstacle]:
        """The open turns, schedules and tasks that this runtime's definitions could not continue. Nothing is run."""
        from greenroom.actors.features.checks.check import check

        registry = self._runtime._registry
        return await registry.ports.loop.start(check(registry))

    async def close(self, *, drain: float = 0) -> None:
        """Stop every agent, after up to `drain` seconds for turns to finish. Every waiting caller gets an answer.

        With a durable store, unfinished turns go on when their agents are next started.
        """
        registry = self._runtime._registry
        with suppress(AgentStopped):  # The application's loop has ended already.
            await registry.close(drain)
        registry.ports.loop.stop()
        _on_own_threads.discard(registry)


class Runtime:
    """Starts agents, and holds their store, event loop and threads.

    Args:
        store: `None` for memory, the path of an SQLite file, or a `postgresql://` or `redis://` URL.
        loop: The application's event loop, to run on. `async with` does the same for the running loop. Otherwise
            the runtime has a thread of its own, and blocking calls work anywhere.
        key: Encrypt the store with this key. To change keys, give a list with the new one first.
        threads: How many plain tools and models may run at once.
        middleware: Middleware for every agent and sub-agent, outside its own.
        clock: A replacement for the wall clock, in tests.
        read_only: Never write to the store or run a turn. Agents can be read, recorded and checked.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store | None = None,
        *,
        loop: asyncio.AbstractEventLoop | None = None,
        key: str | bytes | Sequence[str | bytes] | None = None,
        threads: int = 64,
        middleware: Sequence[object] | None = None,
        clock: Clock | None = None,
        read_only: bool = False,
    ) -> None:
        check_count("threads", threads, 1)
        self._loop = loop and expect("loop", loop, asyncio.AbstractEventLoop, "an asyncio event loop")
        outer = changed(None, {"middleware": middleware}).middleware
        self._defaults = fold({"runtime_middleware": outer} if outer.items else {})
        self._is_read_only = expect("read_only", read_only, bool, "True or False") or all_read_only.get()
        if self._is_read_only:
            from greenroom.actors.features.checks.read_only import ReadOnlyStore

            store, key = ReadOnlyStore.of(store, key), None
        self._settings = to_store(store, key), clock or Clock(), threads
        self._started: Registry | None = None
        self._kinds: dict[str, Kind] = {}
        self.aio = AsyncRuntime(self)
        """The same methods as coroutines."""

    @property
    def _registry(self) -> Registry:
        """Made on first use, so that `async with` can still choose the loop."""
        if self._started is None:
            with _lock:
                if self._started is None:
                    self._started = with_features(self._new_registry(Loop(self._loop)))
                    if self._loop is None:
                        _on_own_threads.add(self._started)
        return self._started

    def _new_registry(self, loop: Loop) -> Registry:
        if self._is_read_only:
            from greenroom.actors.features.checks.read_only import ReadOnlyRegistry

            return ReadOnlyRegistry(loop, *self._settings)
        return make_registry.get()(loop, *self._settings)

    @overload
    def spawn(
        self, name: str, *, output: TypeForm[ValueT], **options: Unpack[AgentOptions[ValueT, DepsT]]
    ) -> Agent[ValueT]: ...
    @overload
    def spawn(
        self, name: str, *, output: JsonSchema | None = None, **options: Unpack[AgentOptions[Any, DepsT]]
    ) -> Agent: ...
    def spawn(self, name: str, **options: Any) -> Agent:
        """Start an agent. A name that is in the store continues its conversation. It waits only to parse a script.

        Args:
            name: Any text. A name that is already running is an error.
            **options: `llm`, `system`, `tools`, `subscribers`, `limits` and the rest; `docs/agents.md` lists them.
        """
        return Agent(self._registry.spawn(name, self._read(options)))

    @overload
    def define(
        self, kind: str, *, output: TypeForm[ValueT], **options: Unpack[AgentOptions[ValueT, DepsT]]
    ) -> Kind[ValueT]: ...
    @overload
    def define(
        self, kind: str, *, output: JsonSchema | None = None, **options: Unpack[AgentOptions[Any, DepsT]]
    ) -> Kind: ...
    def define(self, kind: str, **options: Any) -> Kind:
        """Give one set of options to many conversations. Call the result with a key to get or start one."""
        self._registry.define(kind, self._read(options))
        self._kinds[kind] = Kind(kind, self._registry)
        return self._kinds[kind]

    def kinds(self) -> dict[str, Kind]:
        """What `define` has returned, by name."""
        return dict(self._kinds)

    def load(self, source: object, **options: Any) -> list[Agent]:
        """Start agents from JSON text, a file, a list of files or a folder. See `docs/definitions.md`.

        Definitions may name only the `tools`, `handlers` and `graphs` given here and, if it is given, `models`. With
        `on_error`, that function gets each bad definition's error, and the good ones start.
        """
        agents: list[Agent] = import_module("greenroom.definitions").load(self, source, **options)
        return agents

    def _read(self, given: dict[str, Any]) -> Options:
        options = changed(self._defaults, given)
        if options.program.source is not None:
            ports = self._registry.ports
            # Where nothing may wait for the loop, the first turn reports a syntax error instead.
            if not ports.loop.is_current and (ports.loop.thread or ports.loop.asyncio.is_running()):
                run_blocking(check_syntax(ports, options.given))
        return options

    def memory(self, namespace: str, *, embed: Embed | None = None) -> MemorySpace:
        """One namespace of the store's memory. `embed` turns a list of texts into vectors, to search by meaning."""
        from greenroom.memory import MemorySpace

        return MemorySpace(self._registry, namespace, embed)

    if TYPE_CHECKING:  # `blocking` cannot carry overloads.

        @overload
        def run(
            self, message: object, *, output: TypeForm[ValueT], **options: Unpack[RunOptions[ValueT, DepsT]]
        ) -> Reply[ValueT]: ...
        @overload
        def run(
            self, message: object, *, output: JsonSchema | None = None, **options: Unpack[RunOptions[Any, DepsT]]
        ) -> Reply: ...
        def run(self, message: object, **options: Any) -> Reply:
            """Run one turn with these options, in a conversation of its own that is erased when it ends."""

    else:
        run = blocking(AsyncRuntime.run)

    get = blocking(AsyncRuntime.get)
    agents = blocking(AsyncRuntime.agents)
    summaries = blocking(AsyncRuntime.summaries)
    stats = blocking(AsyncRuntime.stats)
    subscribe = blocking(AsyncRuntime.subscribe)
    unsubscribe = blocking(AsyncRuntime.unsubscribe)
    pending = blocking(AsyncRuntime.pending)
    check = blocking(AsyncRuntime.check)
    close = blocking(AsyncRuntime.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._loop = self._loop or asyncio.get_running_loop()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aio.close()


def default_runtime() -> Runtime:
    with _lock:
        if not _default:
            _default.append(Runtime())
    return _default[0]


@overload
def spawn(name: str, *, output: TypeForm[ValueT], **options: Unpack[AgentOptions[ValueT, DepsT]]) -> Agent[ValueT]: ...
@overload
def spawn(name: str, *, output: JsonSchema | None = None, **options: Unpack[AgentOptions[Any, DepsT]]) -> Agent: ...
def spawn(name: str, **options: Any) -> Agent:
    """Start an agent on the default runtime, which keeps conversations in memory and never holds up exit."""
    return default_runtime().spawn(name, **options)


@overload
def run(
    message: object, *, output: TypeForm[ValueT], **options: Unpack[RunOptions[ValueT, DepsT]]
) -> Reply[ValueT]: ...
@overload
def run(message: object, *, output: JsonSchema | None = None, **options: Unpack[RunOptions[Any, DepsT]]) -> Reply: ...
def run(message: object, **options: Any) -> Reply:
    """Get one answer, with no conversation: `Runtime.run` on the default runtime."""
    return default_runtime().run(message, **options)


def get(name: str) -> Agent:
    """An agent of the default runtime, such as a run that has paused."""
    return default_runtime().get(name)


@atexit.register
def close_at_exit() -> None:
    for registry in list(_on_own_threads):
        with suppress(Error):
            registry.close(0).result(_EXIT_SECONDS)
        registry.ports.loop.stop()


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads, so it starts afresh.
    os.register_at_fork(after_in_child=_default.clear)
    os.register_at_fork(after_in_child=_on_own_threads.clear)
