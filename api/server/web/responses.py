"""Answers, as JSON or as server-sent events."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from functools import partial

import msgspec
from starlette.responses import Response, StreamingResponse

from greenroom.protocol.data import to_plain

KEEP_ALIVE = b":\n\n"

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_encode = msgspec.json.Encoder(enc_hook=partial(to_plain, name="the value")).encode


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(value), status, {**_HEADERS, **(headers or {})}, "application/json")


def event_stream(frames: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(frames, 200, {**_HEADERS, "x-accel-buffering": "no"}, "text/event-stream")


def frame(value: object, id: str | None = None) -> bytes:
    """One event. JSON escapes line breaks, so no text in it can start another."""
    data = b"data: %b\n\n" % _encode(value)
    return data if id is None else b"id: %b\n%b" % (id.encode(), data)
