"""Where a server is, and how to open a transport to it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.features.mcp.stdio import MAX_MESSAGE_BYTES, TOO_LARGE, open_stdio
from greenroom.handlers.features.subprocesses import environment, existing_folder, find_program, texts_by_name
from greenroom.handlers.keys import censored, fits_header, keys_by_name, keys_in_headers
from greenroom.protocol.errors import UsageError, describe


class Server(ABC):
    def __init__(self, label: str, address: Sequence[str], keys: Sequence[str]) -> None:
        self.label = label
        """Its name in messages. It holds no key."""
        self.address = address
        """What tells it from other servers."""
        self._keys = keys

    @abstractmethod
    def open(self, on_fault: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of streams. If the transport gives up on the server, `on_fault` is told why."""

    def censor(self, text: str) -> str:
        return censored(text, self._keys)

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.HTTPError):
            error = error.__cause__
        return self.censor(describe(error, kind=False) or type(error).__name__)[:500].rstrip(".")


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
    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            parsed = httpx2.URL(url)
        except (httpx2.InvalidURL, TypeError, ValueError):
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:  # It may hold a key, so it is not quoted.
            raise UsageError("url must be text that starts with http:// or https://")
        self._url = str(parsed)
        self._headers = {name: value.strip() for name, value in texts_by_name("headers", headers).items()}
        for name, value in self._headers.items():
            if not fits_header(name + value):
                raise UsageError(f"the header {name!r:.80} must be printable ASCII text on one line")
        keys = [*keys_in_headers(self._headers), self._url, parsed.password, *parsed.params.values()]
        host = parsed.netloc.decode()
        super().__init__(host, [host, parsed.path], keys)

    @asynccontextmanager
    async def open(self, on_fault: Callable[[str], None]) -> AsyncIterator[Any]:
        # Making a client reads certificates from disk. Greenroom keeps the time limits itself.
        client = await on_thread(
            httpx2.AsyncClient,
            headers=self._headers,
            timeout=httpx2.Timeout(None, connect=10),
            event_hooks={"response": [_check_access, _limit_body]},
        )
        transport = streamable_http_client(
            self._url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams


async def _check_access(response: httpx2.Response) -> None:
    """The SDK would hide the status, and with it both the cause and the fact that nothing ran."""
    if response.status_code in (401, 403) and response.request.method == "POST":
        raise httpx2.ConnectError(f"it refused access with HTTP {response.status_code}; check the headers")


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
