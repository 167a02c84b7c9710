"""One reply from a server: the request, its time limit and its retries, the same for every provider."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Awaitable
from itertools import count
from time import monotonic

from greenroom.handlers.models.draft import PACE_EVERY, Draft
from greenroom.handlers.providers.connections import Response
from greenroom.handlers.providers.endpoint import Endpoint
from greenroom.handlers.providers.failures import Transient, http_failure
from greenroom.handlers.providers.provider import Reader, follows_results
from greenroom.handlers.providers.settings import overlaid
from greenroom.protocol.data import JsonObject, clean_text, encode, load_serialiser
from greenroom.protocol.errors import ModelError, NetworkError, describe

_LONGEST_DELAY = 120
_SECONDS_TO_CLOSE = 1  # After the last event, reading on to the end only saves the connection for reuse.
_ERROR_BYTES = 64 * 1024
_SLICE_BYTES = 8 * 1024  # The most of a stream that is read with no chance to wait for the audience.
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
    if draft.calls and not load_serialiser.cache_info().currsize:  # A model may call a tool that was never offered.
        await asyncio.to_thread(load_serialiser)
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
    try:
        if response.status != 200:
            raise http_failure(response.status, response.headers, await _start_of(response))
        if response.headers.get("content-type", "").startswith("text/html"):
            raise ModelError(f"{reader.provider.host} answered with a web page, not a model's reply; check base_url")
        if stream:
            await _Events(reader, watch).read(response)
        else:
            await _read_body(response, reader)
    except _MALFORMED as error:
        raise _malformed(reader, error) from None
    finally:
        await response.close()


def _malformed(reader: Reader, error: Exception) -> Transient:
    host = reader.provider.host
    return Transient(NetworkError(f"the reply from {host} was cut short or malformed: {describe(error)}"))


def _decline(_received: bytes) -> bool:
    return False


async def _start_of(response: Response) -> bytes:
    body = b""
    while len(body) <= _ERROR_BYTES and (received := await response.read(_decline)):
        body += received
    return body


async def _read_body(response: Response, reader: Reader) -> None:
    body = bytearray()
    while received := await response.read(_decline):
        body += received
        reader.draft.check_size(len(body))
    reader.read_body(bytes(body))


class _Events:
    """Gives a streamed response's events to its reader, no faster than the audience takes them."""

    def __init__(self, reader: Reader, watch: _Watch) -> None:
        self._reader = reader
        self._watch = watch
        self._framing = reader.provider.framing()
        self._unpaced = 0

    async def read(self, response: Response) -> None:
        reader = self._reader
        while received := await response.read(self._take):
            for start in range(0, len(received), _SLICE_BYTES):
                while not self._take(received[start : start + _SLICE_BYTES]):
                    await self._watch.excuse(reader.draft.pace())
                    self._unpaced = 0
        if not reader.ended:
            for data in self._framing.flush():
                reader.read_event(data)

    def _take(self, received: bytes) -> bool:
        """Read the bytes, unless they are too many or it is time to wait for the audience."""
        reader, framing = self._reader, self._framing
        if reader.ended:
            return True
        if self._unpaced >= PACE_EVERY or len(received) > _SLICE_BYTES:
            return False
        for data in framing.feed(received):
            self._unpaced += 1
            if reader.read_event(data):
                self._watch.last = monotonic()
            if reader.ended:
                self._watch.limit_to(_SECONDS_TO_CLOSE)
                break
        if framing.held or reader.held:
            reader.draft.check_size(len(framing.held) + reader.held)
        return True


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

    async def excuse(self, wait: Awaitable[None]) -> None:
        """A wait that is not the server's doing does not count as a stall."""
        began, last, self.last = monotonic(), self.last, math.inf
        await wait
        self.last = last + monotonic() - began

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self, seconds: float) -> None:
        left = min(seconds, self.last + seconds - monotonic())
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, seconds)
        else:
            self._timeout.reschedule(0)
