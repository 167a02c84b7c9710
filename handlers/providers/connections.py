"""Sending an httpx request: through the user's client, or else through a transport that all models share.

That transport is httpx-aiohttp's, because a request on httpx's own takes three times the CPU.
"""

from __future__ import annotations

import asyncio
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator
from functools import cache, cached_property

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.errors import UsageError

NETWORK_ERRORS = (httpx.RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
"""The transport translates only some of aiohttp's errors."""
_WRITE_BYTES = 1024 * 1024


class OwnClient:
    proxy = None

    def __init__(self, client: object) -> None:
        if not isinstance(client, httpx.AsyncClient):
            raise UsageError(f"client is an httpx.AsyncClient; got {type(client).__name__}")
        self._client = client

    def build(self, url: httpx.URL, headers: httpx.Headers, body: bytes) -> httpx.Request:
        # The model's own timeout applies: httpx's default of five seconds is too short for a model.
        return self._client.build_request("POST", url, headers=headers, content=body, timeout=None)

    async def send(self, request: httpx.Request) -> httpx.Response:
        return await self._client.send(request, stream=True, follow_redirects=False)


class SharedTransport:
    """It has no `AsyncClient` in front, whose cookies, redirects and log of URLs a model must not have."""

    def __init__(self, base: httpx.URL) -> None:
        self._base = base

    @cached_property
    def proxy(self) -> str | None:
        """Reading the proxy variables is slow, so it is done once for each model, and only if it is used."""
        proxies, scheme = urllib.request.getproxies(), self._base.scheme
        proxy = proxies.get(scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(self._base.netloc.decode()):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        try:
            if httpx.URL(proxy).scheme in ("http", "https"):
                return proxy
        except httpx.InvalidURL:
            pass
        # It may hold a password, so it is not quoted.
        raise UsageError(f"the proxy variable for {scheme} does not hold a valid http(s) URL")

    def build(self, url: httpx.URL, headers: httpx.Headers, body: bytes) -> httpx.Request:
        """Given `content`, httpx would work out the same headers for every request."""
        is_large = len(body) > _WRITE_BYTES
        request = httpx.Request(
            "POST", url, headers=headers, stream=_Slices(body) if is_large else httpx.ByteStream(body)
        )
        request.headers.encoding = "ascii"
        if is_large:
            request.headers["content-length"] = str(len(body))
        else:
            request.read()
        return request

    async def send(self, request: httpx.Request) -> httpx.Response:
        key = asyncio.get_running_loop(), self._base.scheme, self.proxy
        transport = _transports[key][0] if key in _transports else await _open(key)
        return await transport.handle_async_request(request)


class _Slices(httpx.AsyncByteStream):
    """A large body that is written whole is copied three times, and encrypted in one step of the loop."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._body), _WRITE_BYTES):
            yield self._body[start : start + _WRITE_BYTES]
            await asyncio.sleep(0)


_Key = tuple[asyncio.AbstractEventLoop, str, str | None]
_transports: dict[_Key, tuple[AiohttpTransport, AsyncGenerator[None, None]]] = {}


async def _open(key: _Key) -> AiohttpTransport:
    _, scheme, proxy = key
    if scheme == "https" or (proxy or "").startswith("https"):
        tls = await on_thread(_trusting, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    else:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It is never used, so it needs no certificates.
    if key not in _transports:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        transport = AiohttpTransport(verify=tls, limits=limits, proxy=httpx.Proxy(proxy) if proxy else None)
        keeper = _close_with_loop(key)
        _transports[key] = transport, keeper
        await anext(keeper)
    return _transports[key][0]


@cache
def _trusting(*_variables: str | None) -> ssl.SSLContext:
    """Loading certificates takes tens of milliseconds. httpx reads the variables itself."""
    return httpx.create_ssl_context()


async def _close_with_loop(key: _Key) -> AsyncGenerator[None, None]:
    """A loop finalises its async generators as it ends, which is the one hook that an application's loop offers."""
    try:
        yield
    finally:
        await _transports.pop(key)[0].aclose()
