"""A model on a server, named by a string."""

from __future__ import annotations

import re
from collections.abc import Coroutine, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers import direct
from greenroom.handlers.providers.direct import ModelStream, Prompt
from greenroom.handlers.providers.endpoint import Endpoint
from greenroom.handlers.providers.exchange import ask
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.settings import to_settings
from greenroom.protocol import prices
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

if TYPE_CHECKING:
    import httpx

_FORMATS = {
    "openai": "openai_chat.OpenAIChat",
    "openai-responses": "openai_responses.OpenAIResponses",
    "anthropic": "anthropic.Anthropic",
    "gemini": "gemini.Gemini",
    "ollama": "ollama.Ollama",
}
_BARE_NAMES = {"gpt-": "openai", "claude-": "anthropic", "gemini-": "gemini"}
_registered: dict[str, type[Provider]] = {}


def model(
    name: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    **settings: Any,
) -> Model:
    """A model on a server, such as `openai:gpt-5`, to give an agent as its `llm` or to call by itself.

    The settings are `stream`, `max_retries`, `timeout`, `temperature`, `max_tokens`, `thinking`, `tool_choice`,
    `parallel_tool_calls`, `cache`, `safety_settings`, `context_window` and `extra_body`.
    """
    if not isinstance(name, str):
        raise UsageError(f"a model string is text, such as 'openai:gpt-5'; got {type(name).__name__}")
    prefix, _, model_name = name.partition(":")
    for start, vendor in _BARE_NAMES.items():
        if name.startswith(start) and prefix not in _registered:
            prefix, model_name = vendor, name
    kind = _provider_named(prefix)
    if not model_name.strip():
        raise UsageError(f"a model string is provider:model; got {name!r:.80}")
    endpoint = Endpoint(kind, model_name, to_settings(settings), base_url, api_key, headers, client)
    return Model(f"{prefix}:{model_name}", endpoint)


def register_provider(
    prefix: str, provider: type[Provider] | str, *, base_url: str | None = None, key_variable: str | None = None
) -> None:
    """Make `prefix:model` a model string.

    `provider` is a subclass of `Provider`, or the prefix of a format that the server at `base_url` also speaks.
    """
    if not isinstance(prefix, str) or not re.fullmatch(r"[\w.-]+", prefix) or prefix in _FORMATS:
        raise UsageError(f"a prefix is a word other than {', '.join(_FORMATS)}; got {prefix!r:.80}")
    kind = _provider_named(provider) if isinstance(provider, str) else provider
    if not (isinstance(kind, type) and issubclass(kind, Provider)):
        raise UsageError(f"provider is a subclass of greenroom.Provider, or a prefix; got {provider!r:.80}")
    changes: JsonObject = {}
    if base_url:  # Another server must not get the first vendor's key.
        changes = {"base_url": base_url, "base_url_variable": None, "key_variables": (), "needs_key": False}
    elif not hasattr(kind, "base_url"):
        raise UsageError(f"{kind.__name__} has no base_url; set one on the class, or pass one")
    if key_variable:
        changes.update(key_variables=(key_variable,), needs_key=True)
    _registered[prefix] = type(kind.__name__, (kind,), changes) if changes else kind


def _provider_named(prefix: str) -> type[Provider]:
    if prefix in _registered:
        return _registered[prefix]
    if prefix not in _FORMATS:
        known = ", ".join([*_FORMATS, *_registered])
        raise UsageError(f"a model string is provider:model, with one of {known}; got {prefix!r:.80}")
    module, _, name = _FORMATS[prefix].partition(".")
    kind: type[Provider] = getattr(import_module(f"greenroom.handlers.providers.formats.{module}"), name)
    return kind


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
