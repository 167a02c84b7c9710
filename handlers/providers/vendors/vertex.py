"""`vertex:`, for Gemini, Claude and open models on Google Cloud."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import quote

import httpx

from greenroom.handlers.providers.formats.anthropic import Anthropic
from greenroom.handlers.providers.formats.gemini import Gemini
from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.vendors.credentials import HeaderAuth, Shared
from greenroom.handlers.providers.vendors.vendor import Vendor
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class _Gemini(Gemini):
    models_path = "/publishers/google/models"
    shows_hosted_calls = False

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        return Provider.headers(self, key, variable)


class _Claude(Anthropic):
    server = "vertex"

    def path(self, stream: bool) -> str:
        method = "streamRawPredict" if stream else "rawPredict"
        return f"/publishers/anthropic/models/{quote(self.model, safe='@')}:{method}"

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        return Provider.headers(self, key, variable)

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        body = super().body(prompt, stream)
        del body["model"]
        return body | {"anthropic_version": "vertex-2023-10-16"}


class _Chat(OpenAIChat):
    def path(self, stream: bool) -> str:
        return "/endpoints/openapi/chat/completions"


def _format(model: str, host: str) -> type[Provider]:
    """Other makers' models are named as in `meta/llama-4-maverick`."""
    return _Claude if model.startswith("claude-") else _Chat if "/" in model else _Gemini


def _location() -> str:
    location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise UsageError("GOOGLE_CLOUD_LOCATION must be a location, such as global or us-east5")
    return location


def _base_url() -> str:
    if not os.environ.get("GOOGLE_CLOUD_PROJECT"):
        raise UsageError("Vertex needs a project: set GOOGLE_CLOUD_PROJECT, or pass a base_url that names one")
    match _location():
        case "global":
            return "https://aiplatform.googleapis.com"
        case "us" | "eu" as continent:
            return f"https://aiplatform.{continent}.rep.googleapis.com"
        case region:
            return f"https://{region}-aiplatform.googleapis.com"


def _expand(base_url: str) -> str:
    project = os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not project or "/projects/" in base_url:
        return base_url
    start, mark, query = base_url.partition("?")
    start = start.rstrip("/")
    version = "" if re.search(r"/v\d\w*$", start) else "/v1"
    return f"{start}{version}/projects/{quote(project, safe='')}/locations/{_location()}{mark}{query}"


def _load() -> tuple[Any, Any]:
    with needs_extra("vertex"):
        import google.auth
        import requests
        from google.auth.transport.requests import Request

    return google.auth.default(scopes=[_SCOPE])[0], Request(requests.Session())


_credentials = Shared(_load, "GOOGLE_")


def _headers(request: httpx.Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    with _credentials as (credentials, transport):
        credentials.before_request(transport, "POST", str(request.url), headers)
    return headers


VERTEX = Vendor(
    format=_format,
    base_url=_base_url,
    base_url_variable="GOOGLE_VERTEX_BASE_URL",
    expand_url=_expand,
    hosts=r"([a-z0-9-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    sign_in=lambda host: HeaderAuth(_headers),
)
