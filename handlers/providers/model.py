"""A model on a server, named by a string."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any

import httpx

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.models.backend import Backend, Caller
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

    Environment variables are read when the model is made.

    Args:
        base_url: Another server. Keys from the environment are not sent to it.
        api_key: The key, or a plain or async function that gives it for each request.
        auth: An `httpx.Auth`, in place of a key.
        headers: More headers for every request.
        client: Your own client, to be used from one event loop only. Otherwise all models share one transport, which
            honours `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.
        thinking: `"off"`, `"minimal"`, `"low"`, `"medium"`, `"high"`, `"xhigh"` or `"max"`. `True` is medium. For a
            model that always thinks, `"off"` is its lowest level. Claude before 4.6 does not think beside a forced
            call, or while it finishes a run of calls that another model began.
        temperature: The provider's by default. It is left out for a model that refuses it.
        max_tokens: The provider's by default. Anthropic gets 16,384, or 32,000 with `thinking`.
        tool_choice: `"auto"`, `"none"`, `"required"` or a tool's name. A call is not forced again after its result.
            Ollama cannot force one.
        parallel_tool_calls: `False` asks OpenAI and Anthropic for one call at a time.
        stream: By default it streams when someone is listening, or when Anthropic's `max_tokens` is above 21,333.
        timeout: Seconds to wait for a plain reply, or a stream's next event: 600. Keep-alives do not count.
        max_retries: Further attempts after a failure that may pass: 2.
        cache: Anthropic's prompt caching, which is on by default. The others cache by themselves.
        safety_settings: For Gemini, as in `{"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"}`.
        context_window: The window in tokens, by default from the price table. For Ollama it also sets `num_ctx`.
        extra_body: Any other fields of the request. Objects are merged, and `None` removes a field. Its `tools` are
            added to the agent's.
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
        """The whole reply: `content`, `thinking`, `tool_calls`, `stop` and `usage`.

        `stop` is `end`, `tool_calls`, `length` or `refusal`. `native`, `citations` and `refusal` are added if there are
        any. A call whose arguments are not a JSON object has `None` for them, and the text under `raw_arguments`.
        """
        return direct.wait_for(self.aio.complete(prompt))

    def stream(self, prompt: Prompt) -> ModelStream:
        """The reply's pieces, for `for` or `async for`: text as `str`, and all else as dicts.

        The dicts are `{"thinking"}`, `{"tool_delta"}`, `{"retry"}` and, last, one with the rest of the reply.
        Leaving the loop closes the request.
        """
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

    async def fill(self, prompt: JsonObject, draft: Draft, caller: Caller) -> None:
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
