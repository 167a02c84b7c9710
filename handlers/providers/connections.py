"""The connection pools that models share: httpx's interface on aiohttp's transport."""

from __future__ import annotations

import asyncio
import urllib.request
from collections.abc import AsyncGenerator

import httpx
from httpx_aiohttp import AiohttpTransport

Route = tuple[bool, str | None]
"""Whether TLS is needed, and the proxy to go through."""

_pools: dict[tuple[asyncio.AbstractEventLoop, Route], tuple[AiohttpTransport, AsyncGenerator[None, None]]] = {}


def route_to(url: httpx.URL) -> Route:
    """Reading the proxy variables is slow, so do this once for each model."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return url.scheme == "https", None
    return url.scheme == "https" or proxy.startswith("https:"), proxy if "://" in proxy else f"http://{proxy}"


async def transport(route: Route) -> httpx.AsyncBaseTransport:
    """The running loop's pool for a route."""
    key = asyncio.get_running_loop(), route
    if key not in _pools:
        uses_tls, proxy = route
        # Loading certificates takes tens of milliseconds. Redirects are not followed, so plain HTTP never needs them.
        pool = AiohttpTransport(
            verify=uses_tls,
            proxy=httpx.Proxy(proxy) if proxy else None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=30),
        )
        keeper = _close_with_loop(key)
        _pools[key] = pool, keeper
        await anext(keeper)
    return _pools[key][0]


async def _close_with_loop(key: tuple[asyncio.AbstractEventLoop, Route]) -> AsyncGenerator[None, None]:
    """A loop finalises its async generators as it ends, which is the one hook that an application's loop offers."""
    try:
        yield
    finally:
        await _pools.pop(key)[0].aclose()
