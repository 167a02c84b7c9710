"""Turning what a provider says into an error that names the cause, and deciding whether to try again."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from greenroom.protocol.data import JsonObject, clean_text, decode
from greenroom.protocol.errors import (
    AuthenticationError,
    ContextOverflow,
    InvalidRequest,
    ModelError,
    RateLimitError,
    UnknownModel,
)

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long|input is too long"
    r"|input token count.{0,40}exceeds|exceeds? (the )?(available )?context (window|length|size|limit)"
    r"|maximum prompt length|prompt too long|max context length|model token limit"
)
_OVER_THE_RATE = r"request too large for"  # More tokens than a whole minute allows, so waiting cannot help.
_FLAGGED = r"input was flagged"  # OpenRouter's moderation answers with a 403.
_BAD_KEY = r"api_key_invalid|invalid_api_key|api key (not valid|expired)|incorrect api key"
_NO_CREDIT = r"insufficient_quota|credit balance|billing_(error|hard_limit)|usage limits"
_NO_MODEL = r"model_not_found|invalid model|not a valid model|model.{0,100}(not found|not exist)"
_BAD_IMAGE = r"image input is not supported|missing data required for image"
_BAD_GENERATION = r"tool_use_failed|json_validate_failed"
_BAD_SETTING = (
    r"temperature|top_?[pk]\b|max_?(completion_?|output_?)?tokens|thinking|reasoning.effort|tool_?choice|schema"
    r"|response_format|output_config|generation_?config|safety_?settings|cache_control|\btools\b|failed_precondition"
    r"|(unknown|unsupported|unrecognized) (name|field|parameter|request argument)|extra inputs"
)
_ABOUT_MESSAGES = r"(messages|input|contents)\b"
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, error: ModelError, delay: float | None = None) -> None:
        self.error = error
        self.delay = delay
        """The seconds that the provider asked us to wait."""


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> ModelError | Transient:
    """What to raise for a response that is not a 200."""
    try:
        details = _details(decode(body))
    except (ValueError, RecursionError):
        details = {"message": body.decode(errors="replace")}
    error, transient = _classify(status, details, f"HTTP {status}")
    error.status = status
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient):
        return Transient(error, _asked_delay(headers, details))
    return error


def reported_failure(report: object) -> ModelError | Transient:
    """What to raise for an error inside a 200 response."""
    details = _details(report)
    code = details.get("code")
    named = _STATUS_OF_CODE.get(str(code)) or _STATUS_OF_CODE.get(str(details.get("type")), 500)
    error, transient = _classify(code if isinstance(code, int) else named, details, "the provider failed")
    return Transient(error, _asked_delay({}, details)) if transient else error


def _details(report: object) -> JsonObject:
    match report:
        case [first, *_]:
            return _details(first)
        case {"error": dict(details)}:
            return details
        case {"message": _}:
            return dict(report)  # type: ignore[call-overload, no-any-return]
        case {"error": message} | {"detail": message}:
            return {"message": message}
    return {"message": report}


def _classify(status: int, details: JsonObject, lead: str) -> tuple[ModelError, bool]:
    message = clean_text(str(details.get("message") or details))
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream error.
        message += f": {metadata['raw']}"
    labels = [details.get(name) for name in ("code", "type", "status")]
    evidence = f"{message[:2000]} {labels}".lower()

    def says(pattern: str) -> bool:
        return re.search(pattern, evidence) is not None

    kind, transient = ModelError, False
    if status == 402 or says(_NO_CREDIT):
        kind = RateLimitError
    elif says(_OVER_THE_RATE):
        kind = ContextOverflow
    elif says(_FLAGGED):
        kind = InvalidRequest
    elif status == 429:
        kind, transient = RateLimitError, True
    elif status in (401, 403) or says(_BAD_KEY):
        kind = AuthenticationError
    elif status == 413 or says(_OVERFLOW):
        kind = ContextOverflow
    elif says(_BAD_IMAGE):
        kind = InvalidRequest
    elif status >= 500 or status in (408, 409, 499) or says(_BAD_GENERATION):
        transient = True
    elif status == 404 or says(_NO_MODEL):
        kind = UnknownModel
    elif status in (400, 422):
        # `InvalidRequest` costs the user's message its place in later prompts, so a bad setting must not raise it.
        field = details.get("param")
        if re.match(_ABOUT_MESSAGES, str(field or message)) or not (field or says(_BAD_SETTING)):
            kind = InvalidRequest
    return kind(f"{lead}: {message}"), transient


def _asked_delay(headers: Mapping[str, str], details: JsonObject) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(KeyError, ValueError, TypeError, StopIteration):
        return float(next(str(item["retryDelay"]) for item in details["details"] if "retryDelay" in item).rstrip("s"))
    return None
