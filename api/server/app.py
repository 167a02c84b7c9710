"""The application: what every request passes before it reaches a route."""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from greenroom.handlers.concurrency.calling import contained, is_async
from greenroom.handlers.options import expect
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import Error, UsageError
from greenroom.protocol.limits import MB
from greenroom.runtime import Runtime
from greenroom.server import inspector
from greenroom.server.access import Access, Authorize
from greenroom.server.protocols import ag_ui, agents, conversations, events, openai, vercel
from greenroom.server.service import HttpCaller, Service
from greenroom.server.web.errors import Failure, HttpError, explain
from greenroom.server.web.operations import Operation, document, read_body
from greenroom.server.web.responses import json_response

_OPERATIONS = [each for module in (agents, conversations, events, openai, ag_ui, vercel) for each in module.OPERATIONS]
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


def create_app(
    runtime: Runtime,
    *,
    authorize: Authorize,
    origins: Collection[str] = (),
    max_body_mb: float = 8,
    max_body_parts: int = 100_000,
    max_requests: int = 2000,
    max_turns: int = 2000,
    replay_mb: float = 32,
    pause_seconds: float = 3600,
) -> Starlette:
    """An ASGI application that serves a runtime's agents. Closing the runtime is left to whoever made it.

    Args:
        authorize: Takes each Starlette `Request`, and returns the caller's `Access`, or `None` to refuse it.
            If it raises anything but Starlette's `HTTPException`, the answer is a 500.
        origins: The other web origins, such as `https://app.example.com`, whose pages may call it.
        max_body_mb: The size of a request's body. A larger one gets a 413.
        max_body_parts: How many items and fields its JSON may have, at all depths. A plain message is three.
        max_requests: How many requests, streams included, one tenant may have open. More get a 429.
        max_turns: How many agents may be working before new messages get a 429. One tenant gets at most 3/4 of
            them, and one kind 7/8.
        replay_mb: The memory for recent events, from which clients reattach. One that is further behind gets a `gap`.
        pause_seconds: How long a turn waits for the result of a client's tool, and a one-off for any answer.
    """
    expect("runtime", runtime, Runtime, "a greenroom.Runtime")
    if not callable(authorize):
        raise UsageError("authorize is a function from a request to an Access, such as bearer(token)")
    limits = {
        "max_body_mb": max_body_mb,
        "max_body_parts": max_body_parts,
        "max_requests": max_requests,
        "max_turns": max_turns,
        "replay_mb": replay_mb,
        "pause_seconds": pause_seconds,
    }
    for name, limit in limits.items():
        if type(limit) not in (int, float) or not 0 < limit < float("inf"):
            raise UsageError(f"{name} is a number above 0; got {limit!r:.40}")
    origins = frozenset(expect("origins", origins, list | tuple | set | frozenset, "a list"))
    start_service = partial(Service, runtime, int(replay_mb * MB), max_turns, pause_seconds)
    gate = Gate(start_service, authorize, origins, int(max_body_mb * MB), int(max_body_parts), max_requests)
    routes = [Route(each.route, OperationApp(gate, each), methods=[each.method]) for each in _OPERATIONS]
    routes += [Route("/openapi.json", _openapi), *inspector.routes]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_route})


class Gate:
    """Decides who is calling, and whether there is room for them."""

    def __init__(
        self,
        start_service: Callable[[], Service],
        authorize: Authorize,
        origins: frozenset[str],
        max_body: int,
        max_parts: int,
        max_requests: int,
    ) -> None:
        self._authorize = authorize
        self._origins = origins
        self._max_requests = max_requests
        self._start_service = start_service
        self._open: Counter[str | None] = Counter()
        self.max_body = max_body
        self.max_parts = max_parts

    @cached_property
    def _service(self) -> Service:
        """Made by the first request, as a mounted application is not told when its host starts."""
        return self._start_service()

    async def enter(self, request: Request) -> HttpCaller:
        self._check_origin(request)
        hook = self._authorize
        try:
            found = hook(request) if is_async(hook) else await asyncio.to_thread(_ask, hook, request)
            access = await found if inspect.isawaitable(found) else found
        except Error as error:  # Such as a wrong `Access`, which is not the client's mistake.
            raise RuntimeError("the authorize hook failed") from error
        if access is None:
            raise HttpError(401, "the request has no valid token")
        if not isinstance(access, Access):
            raise TypeError(f"authorize returns an Access or None; got {type(access).__name__}")
        await self._service.engine.ready
        if self._open[access.tenant] >= self._max_requests:
            raise HttpError(429, f"{self._max_requests} requests are open, which is the server's max_requests")
        self._open[access.tenant] += 1
        return HttpCaller(self._service, access, request.headers.get("last-event-id"))

    def leave(self, caller: HttpCaller) -> None:
        tenant = caller.access.tenant
        self._open[tenant] -= 1
        if not self._open[tenant]:
            del self._open[tenant]

    def _check_origin(self, request: Request) -> None:
        """A browser may add cookies to another page's request, but it also says whose page that is."""
        headers = request.headers
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if site is not None:
            is_own = site in ("same-origin", "none")
        else:
            is_own = origin is None or origin.partition("://")[2] == headers.get("host")
        if not is_own and origin not in self._origins:
            raise HttpError(403, "requests from other web pages are refused; create_app's origins can allow some")


class OperationApp:
    """One operation, as an ASGI application, so that a stream counts as open until its last byte."""

    def __init__(self, gate: Gate, operation: Operation) -> None:
        self._gate = gate
        self._operation = operation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gate, operation, request, caller = self._gate, self._operation, Request(scope, receive), None
        try:
            try:
                caller = await gate.enter(request)
                result = await operation.function(caller, **await self._arguments(request, caller))
                response = result if isinstance(result, Response) else json_response(result, operation.status)
            except Exception as error:
                response = _failure(error, caller)
                if caller is not None and caller.has_run:  # OpenAI's clients would run the turn's tools again.
                    response.headers["x-should-retry"] = "false"
            await response(scope, receive, send)
        finally:
            if caller is not None:
                gate.leave(caller)

    async def _arguments(self, request: Request, caller: HttpCaller) -> dict[str, object]:
        given = self._operation.read_query(request)
        if self._operation.body is not None:
            text = await read_body(request, self._gate.max_body)
            caller.body_bytes = len(text)
            given["body"] = await caller.checked(partial(self._operation.parse_body, text, self._gate.max_parts))
        return given


def _ask(authorize: Authorize, request: Request) -> Any:
    """A future cannot carry the `StopIteration` of a search that found no token, and would never end."""
    try:
        return authorize(request)
    except StopIteration as error:
        raise contained(error) from error


def _failure(error: Exception, caller: HttpCaller | None = None) -> Response:
    if isinstance(error, HTTPException):  # From the router, or from the application's hook.
        response = _failure(HttpError(error.status_code, str(error.detail)))
        response.headers.update(error.headers or {})
        return response
    is_operator, has_run = (caller.access.everything, caller.has_run) if caller else (False, False)
    status, problem = explain(error, is_operator=is_operator, has_run=has_run)
    return json_response(Failure(problem), status, _HEADERS.get(status))


async def _no_route(request: Request, error: Exception) -> Response:
    return _failure(error)


@cache
def _document() -> JsonObject:
    return document(_OPERATIONS)


async def _openapi(request: Request) -> Response:
    return json_response(_document() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
