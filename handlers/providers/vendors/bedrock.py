"""`bedrock:`, for Amazon Bedrock's Mantle endpoint, which speaks Anthropic's and OpenAI's formats."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any

import httpx

from greenroom.handlers.providers.formats.anthropic import Anthropic
from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.formats.openai_responses import OpenAIResponses
from greenroom.handlers.providers.profiles import profile_of
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.vendors.credentials import HeaderAuth, Shared
from greenroom.handlers.providers.vendors.vendor import Vendor
from greenroom.protocol.errors import AuthenticationError, UsageError
from greenroom.protocol.extras import needs_extra

_HOSTS = r"bedrock-mantle\.([a-z0-9-]+)\.api\.aws"


class _Claude(Anthropic):
    server = "bedrock"

    def path(self, stream: bool) -> str:
        return "/anthropic/v1/messages"

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        return super().headers(None, None) | Provider.headers(self, key, variable)


class _Responses(OpenAIResponses):
    def path(self, stream: bool) -> str:
        return "/openai/v1/responses"


class _Chat(OpenAIChat):
    def path(self, stream: bool) -> str:
        return "/v1/chat/completions"


def _format(model: str, host: str) -> type[Provider]:
    family = profile_of(model).family
    return _Claude if family == "claude" else _Responses if family == "gpt" else _Chat


def _region() -> str:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise UsageError("Bedrock needs a region: set AWS_REGION to one such as us-east-1")
    return region


def _load() -> Any:
    with needs_extra("bedrock"):
        from botocore.session import Session  # type: ignore[import-untyped]

    if (credentials := Session().get_credentials()) is None:
        raise AuthenticationError("no AWS credentials were found")
    return credentials


_credentials = Shared(_load, "AWS_")


def _signature(region: str, request: httpx.Request) -> dict[str, str]:
    with _credentials as credentials:
        current = credentials.get_frozen_credentials()
    from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
    from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

    signed = AWSRequest("POST", str(request.url), {"content-type": request.headers["content-type"]}, request.content)
    SigV4Auth(current, "bedrock-mantle", region).add_auth(signed)
    return dict(signed.headers.items())


def _sign_in(host: str) -> httpx.Auth:
    named = re.fullmatch(_HOSTS, host)
    return HeaderAuth(partial(_signature, named[1] if named else _region()), signs_body=True)


BEDROCK = Vendor(
    format=_format,
    base_url=lambda: f"https://bedrock-mantle.{_region()}.api.aws",
    base_url_variable="AWS_BEDROCK_BASE_URL",
    # Each format has a path of its own, and the vendors' SDKs put theirs in the base URL.
    expand_url=partial(re.sub, r"(/anthropic|/openai)?(/v1)?/?$", ""),
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    hosts=_HOSTS,
    sign_in=_sign_in,
)
