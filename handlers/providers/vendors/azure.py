"""`azure:`, for Azure OpenAI's v1 API. The model's name is that of a deployment."""

from __future__ import annotations

from collections.abc import Callable

import httpx
from yarl import URL

from greenroom.handlers.providers.formats.openai import OpenAI
from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.formats.openai_responses import OpenAIResponses
from greenroom.handlers.providers.profiles import profile_of
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.vendors.credentials import HeaderAuth, Shared
from greenroom.handlers.providers.vendors.vendor import Vendor
from greenroom.protocol.extras import needs_extra

_SCOPE = "https://cognitiveservices.azure.com/.default"


class _Azure(OpenAI):
    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        """The v1 API takes a key as it takes an Entra token. Gateways in front of it look only for `api-key`."""
        is_key = key and variable != "AZURE_OPENAI_AD_TOKEN" and key.count(".") != 2  # A token is a JWT.
        return super().headers(key, variable) | ({"api-key": key} if key and is_key else {})


class _Chat(_Azure, OpenAIChat):
    pass


class _Responses(_Azure, OpenAIResponses):
    pass


def _format(model: str, host: str) -> type[Provider]:
    """A deployment whose name says nothing may be a GPT model that needs Responses."""
    profile = profile_of(model)
    return _Responses if profile.family in ("gpt", None) and profile.api != "chat" else _Chat


def _expand(base_url: str) -> str:
    url = URL(base_url)
    if url.path.rstrip("/") in ("", "/openai") and url.absolute:
        return str(url.with_path("/openai/v1", keep_query=True))
    return base_url


def _load() -> Callable[[], str]:
    with needs_extra("azure"):
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)


_tokens = Shared(_load, "AZURE_")


def _headers(request: httpx.Request) -> dict[str, str]:
    with _tokens as token:
        return {"authorization": f"Bearer {token()}"}


AZURE = Vendor(
    format=_format,
    base_url=None,
    base_url_variable="AZURE_OPENAI_ENDPOINT",
    expand_url=_expand,
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    hosts=r"[\w-]+\.(openai|services\.ai|cognitiveservices)\.azure\.com",
    sign_in=lambda host: HeaderAuth(_headers),
)
