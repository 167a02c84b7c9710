"""One reply from a server: the request, its time limit and its retries, the same for every provider."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import AsyncIterable, AsyncIterator
from itertools import count
from time import monotonic

import httpx

from greenroom.handlers.models.backend import prepare_to_serialise
from greenroom.handlers.models.draft import EMPTY_REPLY, PACE_EVERY, Draft
from greenroom.handlers.providers.connections import NETWORK_ERRORS
from greenroom.handlers.providers.endpoint import Endpoint
from greenroom.handlers.providers.failures import Transient, http_failure
from greenroom.handlers.providers.fitting import fit, renamed
from greenroom.handlers.providers.framing import ServerSentEvents
from greenroom.handlers.providers.provider import Reader, follows_results
from greenroom.handlers.providers.settings import with_extra
from greenroom.protocol.data import JsonObject, clean_text, encode
from greenroom.protocol.errors import ModelError, NetworkError, describe

_LONGEST_DELAY = 120
_SECONDS_TO_CLOSE = 1  # After the last event, reading on to the end only saves the connection for reuse.
_MOST_CONTINUATIONS = 50
_ENCODINGS = ("identity", "gzip", "deflate")  # With any other, one read could unpack to any size.
_ERROR_BYTES = 64 * 1024
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


async def ask(name: str, endpoint: Endpoint, prompt: JsonObject, draft: Draft, stream: bool) -> str:
    """Fill the draft. Returns the words of a refusal, if the provider gave them apart from the text."""
    provider = endpoint.provider
    settings = provider.settings
    fitted, aliases = fit(provider, prompt)
    draft.tool_names = {name: alias.name for name, alias in aliases.items()}
    body = provider.body(fitted, stream)
    if settings.extra_body:
        body = with_extra(body, settings.extra_body)
    keys: list[str] = []
    for attempt in count():
        reader = provider.reader(draft)
        try:
            await _attempt(name, endpoint, body, reader, stream, keys)
            if draft.empty and not (provider.may_end_silently and follows_results(prompt)):
                raise Transient(ModelError(EMPTY_REPLY))
            break
        except ModelError as error:
            endpoint.censor(error, keys)
            raise
        except Transient as transient:
            failure, delay = transient.error, transient.delay
        endpoint.censor(failure, keys)
        if attempt == settings.max_retries or (delay or 0) > _LONGEST_DELAY:
            raise failure
        draft.failures += (describe(failure),)
        draft.restart(str(failure))
        if delay is None or not delay >= 0:
            delay = 0.5 * 2 ** min(attempt, 4) * random.uniform(0.75, 1)
        await asyncio.sleep(delay)
    if draft.calls:  # A model may call a tool that was never offered.
        await prepare_to_serialise()
        draft.calls = [renamed(call, aliases) for call in draft.calls]
    return clean_text(reader.refusal)


async def _attempt(
    name: str, endpoint: Endpoint, first: JsonObject, reader: Reader, stream: bool, keys: list[str]
) -> None:
    """One request, and as many more as the provider needs to go on with a reply that it has paused."""
    draft, body = reader.draft, first
    draft.begin_text()
    for continuations in count():
        draft.model, draft.host = name, endpoint.provider.host
        await _request(endpoint, encode(body), reader, stream, keys)
        try:
            if not reader.paused or continuations == _MOST_CONTINUATIONS:
                draft.stop = "length" if reader.paused else draft.stop
                reader.finish()
                draft.end_text()
                return
            body = reader.continuation(first)
        except _MALFORMED as error:
            raise _malformed(reader, error) from None
        draft.bill()
        reader.paused = reader.complete = reader.ended = False


async def _request(endpoint: Endpoint, body: bytes, reader: Reader, stream: bool, keys: list[str]) -> None:
    provider = endpoint.provider
    try:
        async with asyncio.timeout(None) as timeout:
            watch = _Watch(timeout, provider.settings.timeout)
            try:
                await _read(await endpoint.send(body, stream, keys), reader, stream, watch)
            finally:
                watch.stop()
    except NETWORK_ERRORS as error:
        if not reader.ended:
            cause = f"nothing came for {provider.settings.timeout:g} s" if timeout.expired() else describe(error)
            failure = NetworkError(f"the request to {provider.host} failed: {cause}")
            failure.__cause__ = error
            raise Transient(failure) from None
    if not reader.complete:
        raise Transient(NetworkError(f"the reply from {provider.host} was cut short"))


async def _read(response: httpx.Response, reader: Reader, stream: bool, watch: _Watch) -> None:
    headers = dict(response.headers.items())
    try:
        pieces = _pieces(response, headers.get("content-encoding", "").lower() or "identity")
        if response.status_code != 200:
            raise http_failure(response.status_code, headers, await _start_of(pieces))
        media_type = headers.get("content-type", "")
        if media_type.startswith("text/html"):
            raise ModelError(f"{reader.provider.host} answered with a web page, not a model's reply; check base_url")
        if stream and media_type.startswith("application/json") and reader.provider.framing is ServerSentEvents:
            # Some servers ignore `stream`, and others only mislabel their events.
            first, pieces = await _peek(pieces)
            stream = first != b"{"
        if stream:
            await _read_events(pieces, reader, watch)
        else:
            await _read_body(pieces, reader)
    except _MALFORMED as error:
        raise _malformed(reader, error) from None
    finally:
        await response.aclose()


def _pieces(response: httpx.Response, encoding: str) -> AsyncIterable[bytes]:
    if encoding not in _ENCODINGS:
        raise ModelError(f"the server answered in the encoding {encoding!r:.40}, which was not offered")
    if (
        encoding == "identity"
        and not response.is_stream_consumed
        and isinstance(response.stream, httpx.AsyncByteStream)
    ):
        return response.stream  # With nothing to decode, each piece is spared two generators.
    return response.aiter_bytes()


async def _peek(pieces: AsyncIterable[bytes]) -> tuple[bytes, AsyncIterable[bytes]]:
    """The first byte that is not white space, and the body from there on."""
    rest, start = aiter(pieces), b""
    async for received in rest:
        if start := received.lstrip():
            break

    async def body() -> AsyncIterator[bytes]:
        yield start
        async for received in rest:
            yield received

    return start[:1], body()


def _malformed(reader: Reader, error: Exception) -> Transient:
    host = reader.provider.host
    return Transient(NetworkError(f"the reply from {host} was cut short or malformed: {describe(error)}"))


async def _start_of(pieces: AsyncIterable[bytes]) -> bytes:
    body = b""
    async for received in pieces:
        body += received
        if len(body) > _ERROR_BYTES:
            break
    return body


async def _read_body(pieces: AsyncIterable[bytes], reader: Reader) -> None:
    body = bytearray()
    async for received in pieces:
        body += received
        reader.draft.check_size(len(body) + reader.held)
    reader.read_body(bytes(body))


async def _read_events(pieces: AsyncIterable[bytes], reader: Reader, watch: _Watch) -> None:
    framing = reader.provider.framing()
    draft, feed, read = reader.draft, framing.feed, reader.read_event
    events = 0
    async for received in pieces:
        if reader.ended:
            continue
        for data in feed(received):
            if read(data):
                watch.last = monotonic()
            if reader.ended:
                watch.limit_to(_SECONDS_TO_CLOSE)
                break
            events += 1
            if not events % PACE_EVERY:
                began, last, watch.last = monotonic(), watch.last, math.inf  # A slow audience is not a stall.
                await draft.pace()
                watch.last = last + monotonic() - began
        if framing.held or reader.held:
            draft.check_size(len(framing.held) + reader.held)
    if not reader.ended:
        for data in framing.flush():
            read(data)


class _Watch:
    """Ends a request that makes no progress. Moving a timer for every chunk would cost more than the chunk."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float | None) -> None:
        self.last = monotonic()
        """When there was last progress."""
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        if seconds is not None:
            self.limit_to(seconds)

    def limit_to(self, seconds: float) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check, seconds)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self, seconds: float) -> None:
        left = min(seconds, self.last + seconds - monotonic())
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, seconds)
        else:
            self._timeout.reschedule(0)
