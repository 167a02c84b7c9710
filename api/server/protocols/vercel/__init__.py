"""The UI message stream of Vercel's AI SDK, which `useChat` reads."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from copy import copy
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from greenroom.protocol.data import encode
from greenroom.protocol.errors import UsageError
from greenroom.server.protocols.content import Name
from greenroom.server.protocols.exchange import FrontEndExchange
from greenroom.server.protocols.offers import Offer
from greenroom.server.protocols.vercel.chunks import Chunks
from greenroom.server.protocols.vercel.messages import UIMessage, to_said
from greenroom.server.service import HttpCaller, Service
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream

_LINGER_SECONDS = 60
"""How long a client that dropped can still get a response that has ended."""


class ChatRequest(Struct, rename="camel"):
    """`useChat` sends no `tools` unless its transport's `body` has them."""

    messages: list[UIMessage]
    id: Name | None = None
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: dict[str, Offer] | None = None


class _Resumable(NamedTuple):
    exchange: FrontEndExchange
    continued: UIMessage | None
    start: str
    """The id in the feed after which its events come."""


_resumable: WeakKeyDictionary[Service, dict[bytes, _Resumable]] = WeakKeyDictionary()


async def vercel(caller: HttpCaller, agent: Name, body: ChatRequest, remember: bool = False) -> Response:
    """Run a turn in a conversation of its own or, with `remember`, in the stored one that `agent` names."""
    last = body.messages[-1] if body.messages else None
    is_edit = last is not None and last.role == "user" and body.message_id == last.id
    if remember and (is_edit or body.trigger == "regenerate-message"):
        raise UsageError("with remember the server has the history, so a client cannot edit or regenerate a message")
    exchange, offers = FrontEndExchange(caller, agent, remember), body.tools or {}
    messages = await caller.checked(lambda: [said for message in body.messages for said in to_said(message)])
    await exchange.open(messages, [replace(offer, name=name) for name, offer in offers.items()])
    continued = last if exchange.answers else None
    frames, reader = Chunks(exchange, continued).frames(), exchange.run.reader
    if body.id is None:
        return _stream(frames)
    response = _Resumable(exchange, continued, reader.feed.id_of(reader.position))
    key, service = _key(caller, agent, remember, body.id), caller.service
    _resumable.setdefault(service, {})[key] = response
    forget, loop = _forgetter(service, key, response), asyncio.get_running_loop()
    service.wait_for(exchange.run.outcome).add_done_callback(lambda _: loop.call_later(_LINGER_SECONDS, forget))
    return _stream(_then(frames, forget))


async def vercel_stream(caller: HttpCaller, id: Name, agent: Name, remember: bool = False) -> Response:
    """The chat's unfinished response, from its start. The answer is 204 if this process has none."""
    caller.check(agent) if remember else caller.check_model(agent)
    key, service = _key(caller, agent, remember, id), caller.service
    if (response := _resumable.get(service, {}).get(key)) is None:
        return Response(status_code=204)
    exchange = copy(response.exchange)
    exchange.caller = caller
    reader = service.feed.reader(exchange.agent.name, response.start)
    frames = Chunks(exchange, response.continued, is_replay=True).frames(reader)
    return _stream(_then(frames, _forgetter(service, key, response)))


def _key(caller: HttpCaller, agent: str, remember: bool, chat_id: str) -> bytes:
    """A client chooses its chat's id, so that must not be enough to read another's."""
    return encode([caller.identity, caller.access.context, agent, remember, chat_id])


def _forgetter(service: Service, key: bytes, response: _Resumable) -> Callable[[], None]:
    """It does not refer to the response, which would then stay in memory for as long as its timer."""
    responses, start, turn = _resumable[service], response.start, response.exchange.run.turn

    def forget() -> None:
        if (kept := responses.get(key)) is not None and (kept.start, kept.exchange.run.turn) == (start, turn):
            del responses[key]

    return forget


async def _then(frames: AsyncIterator[bytes], on_end: Callable[[], None]) -> AsyncIterator[bytes]:
    async for each in frames:
        yield each
    on_end()


def _stream(frames: AsyncIterator[bytes]) -> Response:
    response = event_stream(frames)
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response


OPERATIONS = [
    Operation("POST", "/vercel", vercel),
    Operation("GET", "/vercel/{id}/stream", vercel_stream, may_be_empty=True),
]
