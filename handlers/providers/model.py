"""A model on a server, named by a string."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any

import httpx

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers import direct
from greenroom.handlers.providers.direct import ModelStream, Prompt
from greenroom.handlers.providers.endpoint import Endpoint, Key
from greenroom.handlers.providers.exchange import ask
from greenroom.handlers.providers.settings import to_settings
from greenroom.handlers.providers.vendors.registry import split, vendor_named
from greenroom.protocol import prices
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError


def model(
    name: str,
    *,
    base_url: str | None = None,
    api_key: Key | None = None,
    auth: httpx.Auth | None = None,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    **settings: Any,
) -> Model:
    """A model on a server, such as `openai:gpt-6.1-sol`, to give an agent as its `llm` or to call by itself.

    `api_key` may be a function, plain or async, which is called for each request.
    The settings are `stream`, `max_retries`, `timeout`, `temperature`, `max_tokens`, `thinking`, `tool_choice`,
    `parallel_tool_calls`, `cache`, `safety_settings`, `context_window` and `extra_body`.
    """
    if not isinstance(name, str):
        raise UsageError(f"a model string is text, such as 'openai:gpt-6.1-sol'; got {type(name).__name__}")
    prefix, model_name = split(name)
    vendor = vendor_named(prefix)
    if not model_name.strip():
        raise UsageError(f"a model string is provider:model; got {name!r:.80}")
    endpoint = Endpoint(vendor, model_name, to_settings(settings), base_url, api_key, auth, headers, client)
    return Model(f"{prefix}:{model_name}", endpoint)


class Model(Backend):
    """Made by `greenroom.model`. A prompt is text, a list of messages, or the dict that an `llm` is given."""

    changes_prompts = False

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._endpoint = endpoint
        self._window = endpoint.provider.settings.context_window
        self._window_known = self._window is not None

    def __repr__(self) -> str:
        return f"greenroom.model({self.name!r})"

    @property
    def aio(self) -> AsyncModel:
        """The same methods, for a coroutine."""
        return AsyncModel(self)

    def complete(self, prompt: Prompt) -> JsonObject:
        """The whole reply: `content`, `thinking`, `tool_calls`, `stop` and `usage`."""
        return direct.wait_for(self.aio.complete(prompt))

    def stream(self, prompt: Prompt) -> ModelStream:
        """The reply's pieces, for `for` or `async for`: text as `str`, and all else as dicts."""
        return ModelStream(self._ask, prompt)

    def __call__(self, prompt: Prompt) -> ModelStream:
        """What an `llm` function of your own can return, yield from or await."""
        return self.stream(prompt)

    async def context_window(self) -> int | None:
        """The most tokens that a prompt may take, if that is known. The first call loads the table, on a thread."""
        if not self._window_known:
            self._window = await on_thread(prices.context_window, self.name, self._endpoint.provider.host)
            self._window_known = True
        return self._window

    def takes_root(self, schema: JsonObject) -> bool:
        """Whether the provider's own output mode takes this schema as it is, and not only inside an object."""
        return self._endpoint.provider.takes_root(schema)

    async def fill(self, prompt: JsonObject, draft: Draft, threads: Threads) -> None:
        if refusal := await self._ask(prompt, draft):
            draft.add_text(refusal)

    def _ask(self, prompt: JsonObject, draft: Draft) -> Coroutine[Any, Any, str]:
        provider = self._endpoint.provider
        stream = provider.settings.stream
        if stream is None:
            stream = provider.needs_stream or draft.audience.listening
        return ask(self.name, self._endpoint, prompt, draft, stream)


class AsyncModel:
    """`Model.aio`. Requests run on the caller's loop."""

    def __init__(self, model: Model) -> None:
        self.stream = model.stream

    async def complete(self, prompt: Prompt) -> JsonObject:
        """The whole reply: `content`, `thinking`, `tool_calls`, `stop` and `usage`."""
        return await self.stream(prompt)
