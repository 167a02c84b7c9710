"""Turning what a provider says into an error that names the cause."""

from __future__ import annotations

from greenroom.protocol.data import JsonObject, decode
from greenroom.protocol.errors import (
    AuthenticationError,
    InvalidRequest,
    ModelError,
    NetworkError,
    RateLimitError,
    UnknownModel,
)

_BY_STATUS = {
    400: InvalidRequest,
    401: AuthenticationError,
    403: AuthenticationError,
    404: UnknownModel,
    429: RateLimitError,
}


def failure(status: int, body: bytes) -> ModelError:
    try:
        message = _message(decode(body))
    except ValueError:
        message = body[:500].decode(errors="replace")
    error = _BY_STATUS.get(status, ModelError)(f"HTTP {status}: {message}")
    error.status = status
    return error


def failure_in_body(body: JsonObject) -> ModelError:
    """An error inside a 200 response."""
    return ModelError(_message(body))


def is_transient(error: ModelError) -> bool:
    return isinstance(error, NetworkError) or (error.status or 0) >= 500 or error.status in (408, 409, 429)


def _message(body: object) -> str:
    match body:
        case {"error": {"message": str(message)}} | {"error": str(message)} | {"message": str(message)}:
            return message[:2000]
    return str(body)[:500]
