"""Where a model's requests go, and with which key."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import httpx

from greenroom.handlers.providers import connections
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.errors import AuthenticationError, ModelError, UsageError

_fits_header = re.compile(r"[ -~]*").fullmatch
_SHORTEST_SECRET = 6  # Hiding a placeholder such as "x" would only garble the message.


class Endpoint:
    """Arguments come first, then the vendor's usual variables."""

    def __init__(
        self,
        kind: type[Provider],
        model: str,
        settings: Settings,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        client: httpx.AsyncClient | None,
    ) -> None:
        if not isinstance(client, httpx.AsyncClient | None):
            raise UsageError(f"client is an httpx.AsyncClient; got {type(client).__name__}")
        base = _to_url(kind, base_url or os.environ.get(kind.base_url_variable or "") or kind.base_url)
        variable = None if api_key else next((name for name in kind.key_variables if os.environ.get(name)), None)
        key = _header_value(variable or "api_key", os.environ[variable] if variable else api_key or "")
        if not isinstance(headers, Mapping | None):
            raise UsageError(f"headers is a dict; got {type(headers).__name__}")
        added = {
            _header_value("a header's name", name).lower(): _header_value(f"the header {name}", value)
            for name, value in (headers or {}).items()
        }
        self.provider = provider = kind(model, settings, base.host)
        self._urls = [_joined(base, provider.path(stream)) for stream in (False, True)]
        usual = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "greenroom"}
        self._headers = httpx.Headers(usual | provider.headers(key or None, variable) | added)
        self._secrets = [text for text in (key, *added.values()) if len(text) >= _SHORTEST_SECRET]
        self._client = client
        self._route: connections.Route | None = None
        self._key_advice = (
            "" if key else ", or ".join([*(f"set {name}" for name in kind.key_variables), "pass api_key"])
        )
        self._lacks_key = kind.needs_key and not (key or added or client) and base.host == httpx.URL(kind.base_url).host

    async def send(self, body: bytes, stream: bool) -> httpx.Response:
        """The response, with its body still to be read."""
        if self._lacks_key:
            raise AuthenticationError(f"{self.provider.model} needs a key")
        url = self._urls[stream]
        if client := self._client:
            # The model's own timeout applies: httpx's default of five seconds is too short for a model.
            request = client.build_request("POST", url, headers=self._headers, content=body, timeout=None)
            return await client.send(request, stream=True, follow_redirects=False)
        self._route = self._route or connections.route_to(url)
        transport = await connections.transport(self._route)
        return await transport.handle_async_request(httpx.Request("POST", url, headers=self._headers, content=body))

    def censor(self, error: ModelError) -> None:
        """Make an error fit to show and store: servers quote the keys that they refuse."""
        message = str(error)
        for secret in self._secrets:
            message = message.replace(secret, "[key]")
        advice = f" ({self._key_advice})" if self._key_advice and isinstance(error, AuthenticationError) else ""
        error.args = (message[:2000] + advice,)


def _to_url(kind: type[Provider], base_url: object) -> httpx.URL:
    try:
        url = httpx.URL(kind.expand_url(base_url.strip()) if isinstance(base_url, str) else "")
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:  # It may hold a password, so it is not quoted.
        raise UsageError(f"base_url (or {kind.base_url_variable}) must be text that starts with http:// or https://")
    return url


def _joined(base: httpx.URL, path: str) -> httpx.URL:
    """The base may end with the version that the path starts with, and both may have a query."""
    path, _, query = path.partition("?")
    start = base.raw_path.decode().partition("?")[0].rstrip("/")
    if version := re.match(r"/v\d\w*", path):
        start = start.removesuffix(version[0])
    query = "&".join(filter(None, (base.query.decode(), query)))
    return base.copy_with(raw_path=f"{start}{path}?{query}".removesuffix("?").encode())


def _header_value(name: str, value: object) -> str:
    if not isinstance(value, str) or not _fits_header(value.strip()):
        raise UsageError(f"{name} must be printable ASCII text on one line")
    return value.strip()
