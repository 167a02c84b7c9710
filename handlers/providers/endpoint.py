"""Where a model's requests go, and with which key."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress

import httpx
from yarl import URL

from greenroom.handlers.keys import censored, fits_header, keys_by_name, keys_in_headers
from greenroom.handlers.providers.connections import OwnClient, SharedTransport
from greenroom.handlers.providers.settings import Settings
from greenroom.handlers.providers.vendors.credentials import KeyFunction
from greenroom.handlers.providers.vendors.vendor import Vendor
from greenroom.protocol.errors import AuthenticationError, ModelError, UsageError, describe

Key = str | Callable[[], str | Awaitable[str]]
_USUAL_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "greenroom"}


class Endpoint:
    """Arguments come first, then the vendor's usual variables, then the machine's cloud credentials."""

    def __init__(
        self,
        vendor: Vendor,
        model: str,
        settings: Settings,
        base_url: str | None,
        api_key: Key | None,
        auth: httpx.Auth | None,
        headers: Mapping[str, str] | None,
        client: object,
    ) -> None:
        if not isinstance(auth, httpx.Auth | None):
            raise UsageError(f"auth is an httpx.Auth; got {type(auth).__name__}")
        if auth and api_key:
            raise UsageError("give api_key or auth, not both")
        from_variable = os.environ.get(vendor.base_url_variable or "")
        base = _to_url(vendor, base_url or from_variable or _usual_url(vendor))
        host = base.host or ""
        self.provider = provider = vendor.format(model, host)(model, settings, host)
        added = _to_headers(headers)
        is_vendors = _is_vendors(vendor, base) or not (base_url or from_variable)
        is_trusted = is_vendors or not base_url or _same_origin(vendor, base, from_variable)
        key, variable = "", None
        if callable(api_key):
            auth = KeyFunction(api_key, self._key_headers)
        elif api_key:
            key = _header_value("api_key", api_key)
        elif is_trusted and not auth:
            variable = next((name for name in vendor.key_variables if os.environ.get(name)), None)
            key = _header_value(variable, os.environ[variable]) if variable else ""
            has_other = added.keys() & {"authorization", "api-key"} or getattr(client, "auth", None)
            if vendor.sign_in and not (key or has_other):
                auth = vendor.sign_in(host)
        self._auth = auth
        self._urls = [_joined(base, provider.path(stream)) for stream in (False, True)]
        usual = {"host": self._urls[0].netloc.decode(), **_USUAL_HEADERS}
        self._headers = httpx.Headers(usual | provider.headers(key or None, variable) | added)
        self._keys = [key, *keys_in_headers(added), *keys_by_name(base.query)]
        self._sender = SharedTransport(self._urls[0]) if client is None else OwnClient(client)
        self._key_advice = "" if key or auth else _key_advice(vendor, is_trusted)
        self._lacks_key = vendor.needs_key and is_vendors and not (key or auth or added or client)

    async def send(self, body: bytes, stream: bool, keys: list[str]) -> httpx.Response:
        """The response, with its body still to be read. Any credentials that were made for it are added to `keys`."""
        if self._lacks_key:
            raise AuthenticationError(f"{self.provider.model} needs a key")
        request = self._sender.build(self._urls[stream], self._headers, body)
        if self._auth is None:
            return await self._sender.send(request)
        plain, response = dict(request.headers), None
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            while True:
                try:
                    request = await (anext(flow) if response is None else flow.asend(response))
                except BaseException as error:
                    if isinstance(error, StopAsyncIteration) and response is not None:
                        return response
                    if response is not None:
                        await response.aclose()
                    if isinstance(error, UsageError) or not isinstance(error, Exception):
                        raise
                    raise AuthenticationError(f"getting credentials failed: {describe(error)}") from error
                keys += keys_in_headers({k: v for k, v in request.headers.items() if plain.get(k) != v})
                keys += keys_by_name(request.url.params)
                if response is not None:
                    await response.aclose()
                response = await self._sender.send(request)

    def censor(self, error: ModelError, keys: list[str]) -> None:
        """Make an error fit to show and store."""
        password = httpx.URL(proxy).password if (proxy := self._sender.proxy) else ""
        message = censored(str(error), [*self._keys, *keys, password])
        if message != str(error):
            error.__cause__ = None
        advice = f" ({self._key_advice})" if self._key_advice and isinstance(error, AuthenticationError) else ""
        error.args = (message[:2000] + advice,)

    def _key_headers(self, key: object) -> dict[str, str]:
        if not (checked := _header_value("what the api_key function gives", key)):
            raise AuthenticationError("the api_key function gave no key")
        without = self.provider.headers(None, None)
        return {name: value for name, value in self.provider.headers(checked, None).items() if name not in without}


def _usual_url(vendor: Vendor) -> str:
    if vendor.base_url is None:
        raise UsageError(f"this provider has no usual address: set {vendor.base_url_variable}, or pass base_url")
    return vendor.base_url() if callable(vendor.base_url) else vendor.base_url


def _is_vendors(vendor: Vendor, base: URL) -> bool:
    if vendor.hosts and base.scheme == "https" and re.fullmatch(vendor.hosts, base.host or ""):
        return True
    return isinstance(vendor.base_url, str) and _same_origin(vendor, base, vendor.base_url)


def _same_origin(vendor: Vendor, base: URL, other: str | None) -> bool:
    with suppress(UsageError):
        url = _to_url(vendor, other)
        return (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
    return False


def _key_advice(vendor: Vendor, is_trusted: bool) -> str:
    if is_trusted or not (vendor.key_variables or vendor.sign_in):
        return ", or ".join([*(f"set {name}" for name in vendor.key_variables), "pass api_key"])
    also = f" or to ${vendor.base_url_variable}" if vendor.base_url_variable else ""
    return f"pass api_key: credentials from the environment go only to their vendor's host{also}"


def _to_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise UsageError(f"headers is a dict; got {type(headers).__name__}")
    return {
        _header_value("a header's name", name).lower(): _header_value(f"the header {name}", value)
        for name, value in (headers or {}).items()
    }


def _to_url(vendor: Vendor, base_url: object) -> URL:
    try:
        url = URL(vendor.expand_url(base_url.strip()) if isinstance(base_url, str) else "")
    except UsageError:
        raise
    except ValueError:
        url = URL()
    name = " or ".join(filter(None, ("base_url", vendor.base_url_variable)))
    if url.scheme not in ("http", "https") or not url.host:  # It may hold a password, so it is not quoted.
        raise UsageError(f"{name} must be text that starts with http:// or https://")
    if url.user or url.password:
        raise UsageError(f"{name} must not hold a user or a password; pass api_key or headers")
    return url


def _joined(base: URL, path: str) -> httpx.URL:
    """The base may end with the version that the path starts with, and both may have a query."""
    path, _, query = path.partition("?")
    start = base.raw_path.rstrip("/")
    if version := re.match(r"/v\d\w*", path):
        start = start.removesuffix(version[0])
    query = "&".join(filter(None, (base.raw_query_string, query)))
    try:
        return httpx.URL(f"{base.origin()}{start}{path}?{query}".removesuffix("?"))
    except httpx.InvalidURL:
        raise UsageError("base_url is not a valid URL") from None


def _header_value(name: str, value: object) -> str:
    if not isinstance(value, str) or not fits_header(value.strip()):
        raise UsageError(f"{name} must be printable ASCII text on one line")
    return value.strip()
