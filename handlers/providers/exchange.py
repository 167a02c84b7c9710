"""One reply from a server: the request, its time limit and its retries, the same for every provider."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import AsyncIterable
from itertools import count
from time import monotonic

from greenroom.handlers.models.backend import prepare_to_serialise
from greenroom.handlers.models.draft import PACE_EVERY, Draft
from greenroom.handlers.providers.connections import Response
from greenroom.handlers.providers.endpoint import Endpoint
from greenroom.handlers.providers.failures import Transient, http_failure
from greenroom.handlers.providers.provider import Reader, follows_results
from greenroom.handlers.providers.settings import overlaid
from greenroom.protocol.data import JsonObject, clean_text, encode
from greenroom.protocol.errors import ModelError, NetworkError, describe

_LONGEST_DELAY = 120
_SECONDS_TO_CLOSE = 1  # After the last event, reading on to the end only saves the connection for reuse.
_ERROR_BYTES = 64 * 1024
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


async def ask(name: str, endpoint: Endpoint, prompt: JsonObject, draft: Draft, stream: bool) -> str:
    """Fill the draft. Returns the words of a refusal, if the provider gave them apart from the text."""
    provider = endpoint.provider
    settings = provider.settings
    fields = provider.body({"system": "", "tools": [], **prompt}, stream)
    body = encode(overlaid(fields, settings.extra_body) if settings.extra_body else fields)
    for attempt in count():
        draft.model, draft.host = name, provider.host
        reader = provider.reader(draft)
        try:
            await _attempt(endpoint, body, reader, stream)
            if draft.empty and not (provider.may_end_silently and follows_results(prompt)):
                raise Transient(ModelError("the model's reply was empty"))
            break
        except ModelError as error:
            endpoint.censor(error)
            raise
        except Transient as transient:
            failure, delay = transient.error, transient.delay
        endpoint.censor(failure)
        if attempt == settings.max_retries or (delay or 0) > _LONGEST_DELAY:
            raise failure
        draft.restart(str(failure))
        if delay is None or not delay >= 0:
            delay = 0.5 * 2 ** min(attempt, 4) * random.uniform(0.75, 1)
        await asyncio.sleep(delay)
    if draft.calls:  # A model may call a tool that was never offered.
        await prepare_to_serialise()
    return clean_text(reader.refusal)


async def _attempt(endpoint: Endpoint, body: bytes, reader: Reader, stream: bool) -> None:
    provider = endpoint.provider
    try:
        async with asyncio.timeout(None) as timeout:
            watch = _Watch(timeout, provider.settings.timeout)
            try:
                await _read(await endpoint.send(body, stream), reader, stream, watch)
            finally:
                watch.stop()
    except endpoint.sender.errors as error:
        if not reader.ended:
            cause = f"nothing came for {provider.settings.timeout:g} s" if timeout.expired() else describe(error)
            failure = NetworkError(f"the request to {provider.host} failed: {cause}")
            failure.__cause__ = error
            raise Transient(failure) from None
    if not reader.complete:
        raise Transient(NetworkError(f"the reply from {provider.host} was cut short"))
    try:
        reader.finish()
    except _MALFORMED as error:
        raise _malformed(reader, error) from None


async def _read(response: Response, reader: Reader, stream: bool, watch: _Watch) -> None:
    pieces = response.pieces
    try:
        if response.status != 200:
            raise http_failure(response.status, response.headers, await _start_of(pieces))
        if response.headers.get("content-type", "").startswith("text/html"):
            raise ModelError(f"{reader.provider.host} answered with a web page, not a model's reply; check base_url")
        if stream:
            await _read_events(pieces, reader, watch)
        else:
            await _read_body(pieces, reader)
    except _MALFORMED as error:
        raise _malformed(reader, error) from None
    finally:
        await response.close()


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
        reader.draft.check_size(len(body))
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
