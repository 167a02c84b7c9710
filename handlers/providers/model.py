"""A model on a server: requests, retries and time limits, the same for every provider."""

from __future__ import annotations

import asyncio
import os
import random
from collections.abc import AsyncIterator
from typing import Any, cast

import httpx

from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.draft import PACE_EVERY, Draft
from greenroom.handlers.providers import connections
from greenroom.handlers.providers.failures import failure, is_transient
from greenroom.handlers.providers.framing import ServerSentEvents
from greenroom.handlers.providers.openai_chat import OpenAIChat
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import AuthenticationError, ModelError, NetworkError, UsageError, describe

_PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAIChat}


def model(
    name: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    stream: bool | None = None,
    max_retries: int = 2,
    timeout: float | None = 600,
    **settings: Any,
) -> Model:
    """A model on a server, such as `openai:gpt-5`, to give an agent as its `llm`."""
    prefix, _, model_name = f"openai:{name}".partition(":") if name.startswith("gpt-") else name.partition(":")
    if prefix not in _PROVIDERS or not model_name:
        raise UsageError(f"a model string is provider:model, with one of {', '.join(_PROVIDERS)}; got {name!r:.80}")
    provider = _PROVIDERS[prefix](model_name, settings)
    return Model(f"{prefix}:{model_name}", provider, base_url, api_key, stream, max_retries, timeout)


class Model(Backend):
    """Made by `greenroom.model`."""

    changes_prompts = False

    def __init__(
        self,
        name: str,
        provider: Provider,
        base_url: str | None,
        api_key: str | None,
        stream: bool | None,
        max_retries: int,
        timeout: float | None,
    ) -> None:
        self.name = name
        self._provider = provider
        base_url = base_url or os.environ.get(provider.base_url_variable)
        self._key = api_key or os.environ.get(provider.key_variable)
        self._lacks_key = not self._key and not base_url
        self._url = httpx.URL((base_url or provider.base_url).rstrip("/") + provider.path(False))
        self._headers = httpx.Headers({"content-type": "application/json", **provider.headers(self._key)})
        self._route = connections.route_to(self._url)
        self._stream = stream
        self._max_retries = max_retries
        self._timeout = timeout

    async def fill(self, prompt: JsonObject, draft: Draft, threads: Threads) -> None:
        if self._lacks_key:
            raise AuthenticationError(f"{self.name} needs a key: set {self._provider.key_variable}, or pass api_key")
        stream = draft.audience.listening if self._stream is None else self._stream
        request = httpx.Request(
            "POST", self._url, headers=self._headers, content=encode(self._provider.body(prompt, stream))
        )
        draft.model = self.name
        for attempt in range(self._max_retries + 1):
            try:
                return await self._attempt(request, draft, stream)
            except ModelError as error:
                if self._key:
                    error.args = (str(error).replace(self._key, "[key]"),)
                if attempt == self._max_retries or not is_transient(error):
                    raise
                draft.restart(str(error))
            await asyncio.sleep(min(8, 0.5 * 2**attempt) * random.uniform(0.75, 1))

    async def _attempt(self, request: httpx.Request, draft: Draft, stream: bool) -> None:
        reader = self._provider.reader(draft)
        try:
            async with asyncio.timeout(self._timeout):
                response = await (await connections.transport(self._route)).handle_async_request(request)
                try:
                    if response.status_code != 200:
                        raise failure(response.status_code, await response.aread())
                    if stream:
                        await _read_events(cast("AsyncIterator[bytes]", response.stream), reader)
                    else:
                        reader.read_body(await response.aread())
                finally:
                    await response.aclose()
        except (httpx.TransportError, TimeoutError) as error:
            raise NetworkError(f"the request to {self._url.host} failed: {describe(error)}") from error
        if not reader.complete:
            raise NetworkError("the reply was cut short")


async def _read_events(body: AsyncIterator[bytes], reader: Reader) -> None:
    events = ServerSentEvents()
    count = 0
    async for received in body:
        for data in events.feed(received):
            reader.read_event(data)
            count += 1
            if not count % PACE_EVERY:
                await reader.draft.pace()
