"""Credentials that are found anew for each request, so that they can expire."""

from __future__ import annotations

import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

import httpx

from greenroom.handlers.concurrency.calling import call, is_async
from greenroom.handlers.concurrency.threads import Threads

T = TypeVar("T")

_threads = Threads.for_process(16, "greenroom-credentials")


class HeaderAuth(httpx.Auth):
    """Adds the headers that a function gives for a request. It may block, so it runs on a thread."""

    def __init__(self, headers: Callable[[httpx.Request], Mapping[str, str]], *, signs_body: bool = False) -> None:
        self._headers = headers
        self._signs_body = signs_body

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if self._signs_body:
            await request.aread()
        request.headers.update(await call(lambda: self._headers(request), _threads))
        yield request


class KeyFunction(httpx.Auth):
    """`api_key` as a function, plain or async."""

    def __init__(self, key: Callable[[], str | Awaitable[str]], headers: Callable[[object], dict[str, str]]) -> None:
        self._key, self._headers = key, headers

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        request.headers.update(self._headers(await call(self._key, None if is_async(self._key) else _threads)))
        yield request


class Shared(Generic[T]):
    """A cloud library's credentials, which all models share so that one token serves them all.

    They are loaded again if one of the cloud's variables has changed. `with` gives them to one thread at a time.
    """

    def __init__(self, load: Callable[[], T], variables: str) -> None:
        self._load = lru_cache(maxsize=1)(lambda environment: load())
        self._variables = variables
        self._lock = threading.Lock()

    def __enter__(self) -> T:
        environment = tuple((name, os.environ.get(name)) for name in os.environ if name.startswith(self._variables))
        self._lock.acquire()
        try:
            return self._load(environment)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()
