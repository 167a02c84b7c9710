"""Sending a request: through the user's httpx client, or else through a pool that all models share.

The pool is aiohttp's, because a request on httpx's own transport takes four times the CPU.
"""

from __future__ import annotations

import asyncio
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

import aiohttp
from yarl import URL

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.errors import UsageError

_WRITE_BYTES = 1024 * 1024


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    pieces: AsyncIterable[bytes]
    close: Callable[[], Awaitable[None]]


class OwnClient:
    def __init__(self, client: object) -> None:
        import httpx

        if not isinstance(client, httpx.AsyncClient):
            raise UsageError(f"client is an httpx.AsyncClient; got {type(client).__name__}")
        self._client = client
        self.errors: tuple[type[Exception], ...] = (httpx.RequestError, OSError)
        self.proxy: URL | None = None

    async def post(self, url: URL, headers: dict[str, str], body: bytes) -> Response:
        # The model's own timeout applies: httpx's default of five seconds is too short for a model.
        request = self._client.build_request("POST", str(url), headers=headers, content=body, timeout=None)
        response = await self._client.send(request, stream=True, follow_redirects=False)
        return Response(response.status_code, response.headers, response.aiter_bytes(), response.aclose)


class SharedPool:
    errors: tuple[type[Exception], ...] = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

    def __init__(self, base: URL) -> None:
        self._base = base

    @cached_property
    def proxy(self) -> URL | None:
        """Reading the proxy variables is slow, so it is done once for each model, and only if it is used."""
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self._base.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(self._base.raw_authority):
            return None
        try:
            return URL(proxy if "://" in proxy else f"http://{proxy}")
        except ValueError:  # It may hold a password, so it is not quoted.
            raise UsageError(f"the proxy variable for {self._base.scheme} does not hold a valid URL") from None

    async def post(self, url: URL, headers: dict[str, str], body: bytes) -> Response:
        key = asyncio.get_running_loop(), url.scheme
        session = _sessions[key][0] if key in _sessions else await _open(key)
        data: bytes | AsyncIterator[memoryview] = body
        if len(body) > _WRITE_BYTES:
            data, headers = _in_slices(body), headers | {"content-length": str(len(body))}
        response = await session.post(url, data=data, headers=headers, allow_redirects=False, proxy=self.proxy)

        async def close() -> None:
            response.release()  # A connection with a body still unread is closed, not reused.

        return Response(response.status, response.headers, response.content.iter_any(), close)


async def _in_slices(body: bytes) -> AsyncIterator[memoryview]:
    """A large body that is written whole is copied three times, and encrypted in one step of the loop."""
    for start in range(0, len(body), _WRITE_BYTES):
        yield memoryview(body)[start : start + _WRITE_BYTES]
        await asyncio.sleep(0)


_Key = tuple[asyncio.AbstractEventLoop, str]
_sessions: dict[_Key, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]] = {}


async def _open(key: _Key) -> aiohttp.ClientSession:
    tls: ssl.SSLContext | bool = True
    if key[1] == "https":
        tls = await on_thread(_trusting, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    if key not in _sessions:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        keeper = _close_with_loop(key)
        _sessions[key] = session, keeper
        await anext(keeper)
    return _sessions[key][0]


@cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    """The same certificates that httpx trusts. Loading them takes tens of milliseconds."""
    import certifi

    return ssl.create_default_context(cafile=file or (None if folder else certifi.where()), capath=folder or None)


async def _close_with_loop(key: _Key) -> AsyncGenerator[None, None]:
    """A loop finalises its async generators as it ends, which is the one hook that an application's loop offers."""
    try:
        yield
    finally:
        await _sessions.pop(key)[0].close()
