"""A route is a function whose annotations say what it takes and gives. They check requests, and make the document."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from types import UnionType
from typing import Any, get_args, get_type_hints

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from greenroom.protocol.data import JsonObject, parse
from greenroom.protocol.errors import UsageError
from greenroom.server.web.errors import Failure, HttpError

_REFERENCE = "#/components/schemas/{name}"


class Operation:
    """`function(caller, body=..., **query)` returns a record, or a `Response` that streams events.

    With `may_be_empty`, it answers 204 when there is nothing to stream.
    """

    def __init__(
        self,
        method: str,
        path: str,
        function: Callable[..., Awaitable[Any]],
        status: int = 200,
        *,
        may_be_empty: bool = False,
    ) -> None:
        self.method, self.path, self.function, self.status = method, path, function, status
        self.may_be_empty = may_be_empty
        hints = get_type_hints(function, include_extras=True)
        self.body = hints.get("body")
        self.results = get_args(result) if isinstance(result := hints["return"], UnionType) else (result,)
        fields = [
            (name, hints[name], msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default)
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in ("caller", "body")
        ]
        self.query = msgspec.defstruct("Query", fields)
        self.in_path = [name for name, *_ in fields if f"{{{name}}}" in path]
        self.route = path.replace("}", ":path}")  # A name may hold slashes.

    def read_query(self, request: Request) -> dict[str, Any]:
        named = {**request.query_params, **{name: request.path_params[name] for name in self.in_path}}
        try:
            return msgspec.structs.asdict(msgspec.convert(named, self.query, strict=False))
        except ValueError as error:
            raise UsageError(f"the query is wrong: {error}") from None

    def parse_body(self, text: bytes, max_parts: int) -> object:
        if len(text) > max_parts and _has_more_parts(text, max_parts):
            raise HttpError(
                413, f"the body has over {max_parts} parts, which is the server's max_body_parts", "TooLarge"
            )
        try:
            return msgspec.convert(parse(text), self.body)
        except ValueError as error:
            raise UsageError(f"the body is wrong: {error}") from None


def _has_more_parts(text: bytes, limit: int) -> bool:
    """A part is an item of an array or a field of an object. They are counted unparsed, as parsing is the cost."""
    most_quotes = 4 * limit  # A field has at most two strings.
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes + 1)
    if len(pieces) > most_quotes + 1:
        return True
    outside_strings = b"".join(pieces[::2])
    return sum(map(outside_strings.count, (b",", b"[", b"{"))) > limit


async def read_body(request: Request, max_bytes: int) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "send the body with Content-Type: application/json")
    too_large = HttpError(413, f"the body is over the limit of {max_bytes} bytes", "TooLarge")
    if (length := request.headers.get("content-length", "")).isdecimal() and float(length) > max_bytes:
        raise too_large
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            pieces.append(piece)
            if (size := size + len(piece)) > max_bytes:
                raise too_large
    except ClientDisconnect:
        raise UsageError("the body was cut short") from None
    return b"".join(pieces)


def document(operations: Sequence[Operation]) -> JsonObject:
    """The OpenAPI document."""
    used = [Failure, *(kind for each in operations for kind in (each.body, *each.results))]
    kinds = [kind for kind in dict.fromkeys(used) if kind not in (None, Response)]
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    content: dict[object, JsonObject] = {
        kind: {"application/json": {"schema": reference}} for kind, reference in zip(kinds, references, strict=True)
    }
    content[Response] = {"text/event-stream": {}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Greenroom", "version": version("greenroom")},
        "paths": {each.path: {each.method.lower(): _describe(each, content)} for each in operations},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _describe(operation: Operation, content: dict[object, JsonObject]) -> JsonObject:
    answers = {media: schema for kind in operation.results for media, schema in content[kind].items()}
    described: JsonObject = {
        "operationId": operation.function.__name__,
        "description": inspect.getdoc(operation.function),
        "parameters": [
            {
                "name": field.name,
                "in": "path" if field.name in operation.in_path else "query",
                "required": field.required,
                "schema": msgspec.json.schema(field.type),
            }
            for field in msgspec.structs.fields(operation.query)
        ],
        "responses": {
            str(operation.status): {"description": "Success", "content": answers},
            "default": {"description": "An error", "content": content[Failure]},
        },
    }
    if operation.may_be_empty:
        described["responses"]["204"] = {"description": "There is nothing to stream"}
    if operation.body is not None:
        described["requestBody"] = {"required": True, "content": content[operation.body]}
    return described
