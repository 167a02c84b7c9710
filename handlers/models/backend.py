"""Whatever was given as `llm`, behind one interface."""

from __future__ import annotations

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import Any, Protocol
from weakref import WeakValueDictionary

from greenroom.handlers.concurrency.calling import (
    NotStarted,
    Overdue,
    call,
    contained,
    is_async,
    on_thread,
    take_thread,
)
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.concurrency.waiting import run_blocking
from greenroom.handlers.models.draft import PACE_EVERY, Draft
from greenroom.handlers.models.echo import echo
from greenroom.protocol.data import JsonObject, load_serialiser
from greenroom.protocol.errors import ModelError, UsageError
from greenroom.protocol.limits import Limits


class Caller(Protocol):
    """The effect that calls a model."""

    @property
    def threads(self) -> Threads: ...

    @property
    def limits(self) -> Limits: ...


class Backend(ABC):
    """Something that answers prompts."""

    is_echo = False
    changes_prompts = True
    """Whether it might change the prompt that it is given, and so needs a copy."""

    async def context_window(self) -> int | None:
        """The most tokens that a prompt may take, if that is known. The first call may be slow."""
        return None

    def takes_root(self, schema: JsonObject) -> bool:
        """Whether an answer of this schema can be asked for as it is, and not inside an object."""
        return True

    @abstractmethod
    async def fill(self, prompt: JsonObject, draft: Draft, caller: Caller) -> None:
        """Put the reply in the draft, piece by piece."""


async def prepare_to_serialise() -> None:
    """A reply's calls and `native` fields are converted on the loop, which the first import would hold up."""
    if not load_serialiser.cache_info().currsize:
        await on_thread(load_serialiser)


_string_readers: list[Callable[[str], Backend]] = []
read_strings_with = _string_readers.append
"""Providers are back ends themselves, so they are not named here: their package gives the reader of model strings."""


_shared: WeakValueDictionary[int, Backend] = WeakValueDictionary()
"""By the identity of the function, so that agents with the same function can have the same options."""


def to_backend(llm: object) -> Backend:
    if isinstance(llm, Backend):
        return llm
    if isinstance(llm, str):
        return _string_readers[-1](llm)
    if llm is None:
        return CallableBackend(echo)
    if callable(llm) and not isinstance(llm, type):
        if (backend := _shared.get(id(llm))) is None:
            backend = _shared[id(llm)] = CallableBackend(llm)
        return backend
    raise UsageError(f"llm is a model string or a callable that takes a prompt; got {llm!r:.80}")


class CallableBackend(Backend):
    """A user's function or generator. A plain one runs on a thread, and an async one on the loop."""

    def __init__(self, function: Callable[[JsonObject], Any]) -> None:
        self.function = function
        self.is_echo = function is echo
        self._is_async = is_async(function)

    async def fill(self, prompt: JsonObject, draft: Draft, caller: Caller) -> None:
        reply = self.function(prompt) if self._is_async else await _call(partial(self.function, prompt), caller)
        if type(reply) is CoroutineType:
            reply = await reply
        draft.begin_text()
        if type(reply) is str:
            draft.add_text(reply)
        elif isinstance(reply, (dict, str, Mapping)):
            await prepare_to_serialise()
            draft.add(reply)
        elif isinstance(reply, AsyncIterable):
            await _read(reply, draft)
        elif isinstance(reply, Iterable) and not isinstance(reply, bytes):
            await _read_on_thread(reply, draft, caller.threads, caller.limits.model_seconds)
        else:
            raise ModelError(f"a model returns text, a dict or an iterator of them; got {type(reply).__name__}")


async def _call(function: Callable[[], Any], caller: Caller) -> Any:
    """Each wait for a thread's answer has a limit, since nothing else could end one that hangs."""
    threads, seconds = caller.threads, caller.limits.model_seconds
    try:
        # In a list, so that a coroutine from a lambda is awaited as an async model's is, with no limit.
        return (await call(lambda: [function()], threads, seconds))[0]
    except Overdue as error:
        raise _overdue(error, seconds) from None


def _overdue(error: Overdue, seconds: float | None) -> ModelError:
    if isinstance(error, NotStarted):
        return ModelError(f"the model was not called: {error}")
    return ModelError(f"the model gave nothing within Limits.model_seconds={seconds}")


async def _read(pieces: AsyncIterable[object], draft: Draft) -> None:
    iterator = aiter(pieces)
    count = 0
    try:
        async for piece in iterator:
            if type(piece) is str:
                draft.add_text(piece)
            else:
                await prepare_to_serialise()
                draft.add(piece)
            count += 1
            if not count % PACE_EVERY:
                await draft.pace()
    finally:
        if inspect.isasyncgen(iterator):
            await iterator.aclose()


async def _read_on_thread(pieces: Iterable[object], draft: Draft, threads: Threads, seconds: float | None) -> None:
    """One thread runs the whole iterator, so that a piece does not cost a trip between threads."""
    channel: Channel[object] = Channel()
    try:
        job = await take_thread(threads, seconds)
        try:
            job.run(partial(copy_context().run, _pump, pieces, channel))
            await _read(_each_within(channel, seconds), draft)
        except BaseException:
            job.abandon()
            raise
    except Overdue as error:
        raise _overdue(error, seconds) from None


async def _each_within(channel: Channel[object], seconds: float | None) -> AsyncIterator[object]:
    try:
        while True:
            while channel.items:
                yield channel.items.popleft()
            try:
                async with asyncio.timeout(seconds) as limit:
                    if not await channel.readable():
                        return
            except TimeoutError:
                if limit.expired():
                    raise Overdue from None
                raise
    finally:
        channel.detach()


def _pump(pieces: Iterable[object], channel: Channel[object]) -> None:
    iterator: Iterator[object] | None = None
    try:
        for piece in (iterator := iter(pieces)):
            channel.put(piece)
            if channel.full:
                run_blocking(channel.room())
            if channel.detached:
                break
    except BaseException as error:
        channel.close(contained(error))
    finally:
        channel.close()
        if inspect.isgenerator(iterator):
            with suppress(Exception):  # Nobody is left to tell.
                iterator.close()
