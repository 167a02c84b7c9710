"""The prefixes. A vendor's module is imported when its prefix is first used."""

from __future__ import annotations

import re
from dataclasses import replace
from importlib import import_module

from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.vendors.vendor import Vendor
from greenroom.protocol.errors import UsageError

_FIXED = {
    "openai": "vendors.openai.OPENAI",
    "openai-responses": "vendors.openai.OPENAI_RESPONSES",
    "anthropic": "formats.anthropic.Anthropic",
    "gemini": "formats.gemini.Gemini",
    "ollama": "vendors.ollama.OLLAMA",
}
_BUILT_IN = _FIXED | {
    "openai-chat": "vendors.openai.OPENAI_CHAT",
    "azure": "vendors.azure.AZURE",
    "bedrock": "vendors.bedrock.BEDROCK",
    "vertex": "vendors.vertex.VERTEX",
    "openrouter": "vendors.compatible.OpenRouter",
    "groq": "vendors.compatible.Groq",
    "deepseek": "vendors.compatible.DeepSeek",
    "mistral": "vendors.compatible.Mistral",
    "xai": "vendors.compatible.XAI",
    "together": "vendors.compatible.Together",
}
_BARE_NAMES = {"gpt-": "openai", "claude-": "anthropic", "gemini-": "gemini"}
_registered: dict[str, Vendor] = {}


def split(name: str) -> tuple[str, str]:
    """A model string's prefix and model."""
    prefix, _, model = name.partition(":")
    for start, vendor in _BARE_NAMES.items():
        if name.startswith(start) and prefix not in _registered:
            return vendor, name
    return prefix, model


def vendor_named(prefix: str) -> Vendor:
    if prefix in _registered:
        return _registered[prefix]
    if prefix not in _BUILT_IN:
        known = ", ".join(_BUILT_IN | _registered)
        raise UsageError(f"a model string is provider:model, with one of {known}; got {prefix!r:.80}")
    module, _, name = _BUILT_IN[prefix].rpartition(".")
    found = getattr(import_module(f"greenroom.handlers.providers.{module}"), name)
    return found if isinstance(found, Vendor) else Vendor.of(found)


def register_provider(
    prefix: str, provider: type[Provider] | str, *, base_url: str | None = None, key_variable: str | None = None
) -> None:
    """Make `prefix:model` a model string.

    `provider` is a subclass of `Provider`, or the prefix of a format that the server at `base_url` also speaks.
    """
    if not isinstance(prefix, str) or not re.fullmatch(r"[\w.-]+", prefix) or prefix in _FIXED:
        raise UsageError(f"a prefix is a word other than {', '.join(_FIXED)}; got {prefix!r:.80}")
    if isinstance(provider, str):
        vendor = vendor_named(provider)
    elif isinstance(provider, type) and issubclass(provider, Provider):
        vendor = Vendor.of(provider)
        if not (base_url or vendor.base_url):
            raise UsageError(f"{provider.__name__} has no base_url; set one on the class, or pass one")
    else:
        raise UsageError(f"provider is a subclass of greenroom.Provider, or a prefix; got {provider!r:.80}")
    if base_url:  # Another server must not get the first vendor's credentials.
        vendor = Vendor(format=vendor.format, base_url=base_url, expand_url=vendor.expand_url, needs_key=False)
    if key_variable:
        vendor = replace(vendor, key_variables=(key_variable,), needs_key=True)
    _registered[prefix] = vendor
