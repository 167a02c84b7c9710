"""OpenAI's three prefixes."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import urlsplit

from greenroom.handlers.providers.formats.openai import HOSTS, is_own_host
from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.formats.openai_responses import OpenAIResponses
from greenroom.handlers.providers.profiles import profile_of
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.vendors.compatible import DeepSeek, Groq, Mistral, OpenRouter
from greenroom.handlers.providers.vendors.vendor import Vendor

_DIALECTS = {urlsplit(kind.base_url).hostname: kind for kind in (DeepSeek, Groq, Mistral, OpenRouter)}


def _chat(model: str, host: str) -> type[Provider]:
    return _DIALECTS.get(host, OpenAIChat)


def _either(model: str, host: str) -> type[Provider]:
    """Responses has all that OpenAI offers, but many other servers lack it."""
    api = profile_of(model).api or ("responses" if is_own_host(host) else "chat")
    return OpenAIResponses if api == "responses" and host not in _DIALECTS else _chat(model, host)


OPENAI_RESPONSES = replace(Vendor.of(OpenAIResponses), hosts=HOSTS)
OPENAI_CHAT = replace(OPENAI_RESPONSES, format=_chat)
OPENAI = replace(OPENAI_RESPONSES, format=_either)
