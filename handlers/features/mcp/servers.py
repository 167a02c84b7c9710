"""Where a server is, and how to open a transport to it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.shared.message import SessionMessage

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.features.mcp.oauth import stored_auth
from greenroom.handlers.features.mcp.stdio import MAX_MESSAGE_BYTES, TOO_LARGE, open_stdio
from greenroom.handlers.features.subprocesses import environment, existing_folder, find_program, texts_by_name
from greenroom.handlers.keys import censored, fits_header, keys_by_name, keys_in_headers
from greenroom.protocol.errors import UsageError, describe

_LOG_IN = "log in with `greenroom mcp login`"
_SHORTEST_TOKEN = 16  # Replacing a short word would garble honest results.
_TOKENS_KEPT = 8


class Server(ABC):
    def __init__(self, label: str, address: Sequence[str], keys: Sequence[str]) -> None:
        self.label = label
        """Its name in messages. It holds no key."""
        self.address = address
        """What tells it from other servers."""
        self.keys = list(keys)
        """What no error may quote."""

    @abstractmethod
    def open(self, on_fault: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of streams. If the transport gives up on the server, `on_fault` is told why."""

    def screen(self, incoming: SessionMessage | Exception) -> SessionMessage | Exception:
        """What the SDK may see of a message."""
        return incoming

    def censor(self, text: str) -> str:
        return censored(text, self.keys)

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.HTTPError):
            error = error.__cause__
        text = describe(error, kind=False) or type(error).__name__
        if isinstance(error, AuthorizationRequiredError):
            scopes = error.challenge.scopes if error.challenge and error.challenge.insufficient_scope else ()
            text = f"{text.rstrip('.')}; {_LOG_IN}" + (f", with the scopes {' '.join(scopes)}" if scopes else "")
        elif isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
            with suppress(ValueError, TypeError, AttributeError):
                pages = UrlElicitationRequiredError.from_error(error.error).elicitations
                text = "the user must first visit " + " and ".join(f"{page.url} ({page.message})" for page in pages)
        return self.censor(text)[:1000].rstrip(".")


class StdioServer(Server):
    def __init__(self, command: Sequence[Any], env: Mapping[str, str] | None, cwd: object) -> None:
        if not (isinstance(command, list | tuple) and command and all(map(_is_word, command))):
            raise UsageError("command is a list of the program and its arguments, such as ['python', 'server.py']")
        words = [os.fspath(word) for word in command]
        self._env = environment(env)
        self._folder = existing_folder("cwd", "." if cwd is None else cwd)
        self._command = [find_program(words[0], self._folder, self._env), *words[1:]]
        super().__init__(os.path.basename(words[0]), words, keys_by_name(self._env))

    def open(self, on_fault: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        return open_stdio(self._command, self._env, self._folder, on_fault)


class HttpServer(Server):
    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, auth: httpx2.Auth | None = None, sse: bool = False
    ) -> None:
        try:
            parsed = httpx2.URL(url)
        except (httpx2.InvalidURL, TypeError, ValueError):
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:  # It may hold a key, so it is not quoted.
            raise UsageError("url must be text that starts with http:// or https://")
        if not isinstance(auth, httpx2.Auth | None):
            raise UsageError(f"auth is an httpx2.Auth, such as those of mcp.client.oauth; got {type(auth).__name__}")
        self.url = str(parsed)
        self._auth = auth
        self._sse = sse
        self._tokens: tuple[str, ...] = ()
        """Those that were last sent, the newest first."""
        self._headers = {name: value.strip() for name, value in texts_by_name("headers", headers).items()}
        for name, value in self._headers.items():
            if not fits_header(name + value):
                raise UsageError(f"the header {name!r:.80} must be printable ASCII text on one line")
        keys = [*keys_in_headers(self._headers), self.url, parsed.password, *parsed.params.values()]
        self._has_own_key = bool(parsed.userinfo) or "authorization" in map(str.lower, self._headers)
        host = parsed.netloc.decode()
        super().__init__(host, [host, parsed.path], keys)

    @asynccontextmanager
    async def open(self, on_fault: Callable[[str], None]) -> AsyncIterator[Any]:
        auth = self._auth or (None if self._has_own_key else await stored_auth(self.url))
        hooks: dict[str, list[Any]] = {
            "request": [self._keep_token],
            "response": [partial(self._check_access, auth), _limit_body],
        }
        # Making a client reads certificates from disk. Greenroom keeps the time limits itself.
        client = await on_thread(
            httpx2.AsyncClient,
            headers=self._headers,
            timeout=httpx2.Timeout(None, connect=10),
            auth=auth,
            event_hooks=hooks,
        )
        if self._sse:
            async with sse_client(
                self.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
            return
        transport = streamable_http_client(
            self.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams

    def screen(self, incoming: SessionMessage | Exception) -> SessionMessage | Exception:
        """A server may quote its token anywhere: in a result, in progress or in a question."""
        if isinstance(incoming, Exception) or not self._tokens:
            return incoming
        text = incoming.message.model_dump_json(by_alias=True, exclude_unset=True)
        if (clean := censored(text, self._tokens)) == text:
            return incoming
        return replace(incoming, message=types.jsonrpc_message_adapter.validate_json(clean, by_name=False))

    def censor(self, text: str) -> str:
        return censored(text, [*self.keys, *self._tokens])

    async def _keep_token(self, request: httpx2.Request) -> None:
        token = request.headers.get("authorization", "").rpartition(" ")[2]
        if len(token) >= _SHORTEST_TOKEN and token not in self._tokens:
            self._tokens = (token, *self._tokens)[:_TOKENS_KEPT]

    async def _check_access(self, auth: httpx2.Auth | None, response: httpx2.Response) -> None:
        """The SDK would hide the status, and with it both the cause and the fact that nothing ran."""
        if response.status_code not in (401, 403) or not (self._sse or response.request.method == "POST"):
            return
        if auth is None or Challenge.from_response(response, self.url) is None:  # Otherwise `auth` gets a new token.
            advice = "check the headers" if self._has_own_key else f"{_LOG_IN}, or check the headers"
            raise httpx2.ConnectError(f"it refused access with HTTP {response.status_code}; {advice}")


async def _limit_body(response: httpx2.Response) -> None:
    """The SDK limits each event of a stream, but reads any other body whole."""
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not (is_stream and response.is_success):
        response.stream = _LimitedBody(httpx2.Response(200, headers=response.headers, stream=response.stream))
        response.headers.pop("content-encoding", None)


class _LimitedBody(httpx2.AsyncByteStream):
    """A body that is counted after it has been decompressed."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self._response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                    raise httpx2.ReadError(TOO_LARGE)
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


def _is_word(word: object) -> bool:
    return isinstance(word, str | os.PathLike) and "\0" not in str(word)
