"""Where a model's requests go, and with which key."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Mapping

from yarl import URL

from greenroom.handlers.keys import censored, fits_header, keys_by_name, keys_in_headers
from greenroom.handlers.providers.connections import OwnClient, Response, SharedPool
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.errors import AuthenticationError, ModelError, UsageError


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
        client: object,
    ) -> None:
        base = _to_url(kind, base_url or os.environ.get(kind.base_url_variable or "") or kind.base_url)
        variable = None if api_key else next((name for name in kind.key_variables if os.environ.get(name)), None)
        key = _header_value(variable or "api_key", os.environ[variable] if variable else api_key or "")
        if not isinstance(headers, Mapping | None):
            raise UsageError(f"headers is a dict; got {type(headers).__name__}")
        added = {
            _header_value("a header's name", name).lower(): _header_value(f"the header {name}", value)
            for name, value in (headers or {}).items()
        }
        self.provider = provider = kind(model, settings, base.host or "")
        self._urls = [_joined(base, provider.path(stream)) for stream in (False, True)]
        usual = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "greenroom"}
        self._headers = usual | provider.headers(key or None, variable) | added
        self._keys = [key, *keys_in_headers(added), *keys_by_name(base.query)]
        self.sender = SharedPool(base) if client is None else OwnClient(client)
        self._key_advice = (
            "" if key else ", or ".join([*(f"set {name}" for name in kind.key_variables), "pass api_key"])
        )
        self._lacks_key = kind.needs_key and not (key or added or client) and base.host == URL(kind.base_url).host

    def send(self, body: bytes, stream: bool) -> Awaitable[Response]:
        """The response, with its body still to be read."""
        if self._lacks_key:
            raise AuthenticationError(f"{self.provider.model} needs a key")
        return self.sender.post(self._urls[stream], self._headers, body)

    def censor(self, error: ModelError) -> None:
        """Make an error fit to show and store."""
        proxy = self.sender.proxy
        message = censored(str(error), [*self._keys, (proxy and proxy.raw_password) or ""])
        if message != str(error):
            error.__cause__ = None
        advice = f" ({self._key_advice})" if self._key_advice and isinstance(error, AuthenticationError) else ""
        error.args = (message[:2000] + advice,)


def _to_url(kind: type[Provider], base_url: object) -> URL:
    try:
        url = URL(kind.expand_url(base_url.strip()) if isinstance(base_url, str) else "")
    except ValueError:
        url = URL()
    name = " or ".join(filter(None, ("base_url", kind.base_url_variable)))
    if url.scheme not in ("http", "https") or not url.host:  # It may hold a password, so it is not quoted.
        raise UsageError(f"{name} must be text that starts with http:// or https://")
    if url.user or url.password:
        raise UsageError(f"{name} must not hold a user or a password; pass api_key or headers")
    return url


def _joined(base: URL, path: str) -> URL:
    """The base may end with the version that the path starts with, and both may have a query."""
    path, _, query = path.partition("?")
    start = base.raw_path.rstrip("/")
    if version := re.match(r"/v\d\w*", path):
        start = start.removesuffix(version[0])
    query = "&".join(filter(None, (base.raw_query_string, query)))
    return URL(f"{base.origin()}{start}{path}?{query}".removesuffix("?"), encoded=True)


def _header_value(name: str, value: object) -> str:
    if not isinstance(value, str) or not fits_header(value.strip()):
        raise UsageError(f"{name} must be printable ASCII text on one line")
    return value.strip()
