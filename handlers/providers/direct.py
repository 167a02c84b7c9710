"""Calling a model without an agent."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from typing import Any, TypeVar

from greenroom.handlers import metering
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.threads import not_counted
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.tools.hosted import HostedTool
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.messages import to_body, to_input
from greenroom.protocol.data import JsonObject, new_id, to_plain
from greenroom.protocol.errors import UsageError
from greenroom.protocol.events import Chunk, Event, Thinking, ToolDelta
from greenroom.protocol.limits import Limits
from greenroom.protocol.usage import ModelCall, Tokens

T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]
Piece = str | JsonObject

_LIMIT_MB = Limits().message_mb


class ModelStream:
    """A reply that has not been asked for yet. Iterate over it for its pieces, or await it for the whole.

    Text comes as `str`. The dicts are `{"thinking"}`, `{"retry"}` (discard what came before) and, last,
    `{"tool_calls", "stop", "usage"}`. Leaving the loop closes the request.
    """

    def __init__(self, ask: Callable[[JsonObject, Draft], Awaitable[str]], prompt: Prompt) -> None:
        self._ask = ask
        self._prompt = _to_prompt(prompt)

    def __await__(self) -> Generator[Any, None, JsonObject]:
        return self._reply(None).__await__()

    def __iter__(self) -> Generator[Piece, None, None]:
        channel: Channel[Piece] = Channel()
        job = asyncio.run_coroutine_threadsafe(self._send(channel), _background())
        try:
            yield from channel
        finally:
            job.cancel()

    async def __aiter__(self) -> AsyncGenerator[Piece, None]:
        channel: Channel[Piece] = Channel()
        job = asyncio.create_task(self._send(channel))
        try:
            while channel.items or await channel.readable():
                yield channel.items.popleft()
        finally:
            job.cancel()

    async def _send(self, channel: Channel[Piece]) -> None:
        try:
            reply = await self._reply(channel)
            del reply["content"], reply["thinking"]
            channel.put(reply)
        except Exception as error:
            channel.close(error)
        channel.close()

    async def _reply(self, channel: Channel[Piece] | None) -> JsonObject:
        caller = _Caller(channel)
        draft = Draft("", caller, _LIMIT_MB)
        refusal = await self._ask(self._prompt, draft)
        reply = draft.finish()
        reply["usage"] = Tokens(reply["usage"], caller.calls)
        for call in reply["tool_calls"]:
            call["id"] = call["id"] or f"call_{new_id()}"
        return reply | {"refusal": refusal} if refusal else reply


class _Caller:
    """The audience of a reply that has no agent."""

    def __init__(self, channel: Channel[Piece] | None) -> None:
        self._channel = channel
        self.listening = channel is not None
        self.calls: list[ModelCall] = []

    def emit(self, kind: type[Event], *fields: Any) -> None:
        if self._channel is not None and kind is ToolDelta:
            self._channel.put({"tool_delta": dict(zip(("index", "name", "delta"), fields[1:], strict=True))})
        elif self._channel is not None:
            text = fields[1]
            self._channel.put(text if kind is Chunk else {"thinking" if kind is Thinking else "retry": text})

    async def pace(self) -> None:
        await asyncio.sleep(0)
        if self._channel is not None:
            await self._channel.room()

    def spend(self, call: ModelCall) -> None:
        self.calls.append(call)
        metering.report([call])


def _to_prompt(given: object) -> JsonObject:
    """Check and copy a prompt, in the form that an agent would have made."""
    if isinstance(given, str):
        given = [{"role": "user", "content": to_input(given)}]
    if isinstance(given, list | tuple):
        given = {"messages": given}
    if not isinstance(given, Mapping) or not isinstance(given.get("messages"), list | tuple):
        raise UsageError(f"a prompt is text, a list of messages, or a dict with messages; got {given!r:.80}")
    bodies = [to_body({"role": "system", "content": given.get("system") or ""}), *map(to_body, given["messages"])]
    if not isinstance(tools := given.get("tools") or [], list | tuple):
        raise UsageError(f"a prompt's tools are a list; got {tools!r:.80}")
    hosted = [tool.spec for tool in tools if isinstance(tool, HostedTool)]
    hosted += [HostedTool(spec).spec for spec in given.get("hosted_tools") or ()]
    tools = [tool for tool in tools if not isinstance(tool, HostedTool)]
    prompt = {
        "system": "\n\n".join(text_of(body["content"]) for body in bodies if body["role"] == "system").strip(),
        "messages": [body for body in bodies if body["role"] != "system"],
        "tools": [_to_tool(tool) for tool in to_plain(tools, "tools")] if tools else [],
    }
    if hosted:
        prompt["hosted_tools"] = hosted
    if (schema := given.get("output")) is not None:
        if not isinstance(schema, Mapping):
            raise UsageError(f"a prompt's output is a JSON Schema; got {schema!r:.80}")
        prompt["output"] = to_plain(schema, "output")
    return prompt


def _to_tool(tool: object) -> JsonObject:
    if isinstance(tool, dict) and isinstance(tool.get("name"), str) and isinstance(tool.get("parameters", {}), dict):
        return {"description": "", "parameters": {"type": "object", "properties": {}}} | tool
    raise UsageError(f"a prompt's tool is a dict with a name, description and parameters; got {tool!r:.80}")


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Block on a coroutine that needs a loop. An interrupt cancels it."""
    job = asyncio.run_coroutine_threadsafe(coroutine, _background())
    try:
        with not_counted():
            return job.result()
    finally:
        job.cancel()


_loops: dict[int, Loop] = {}  # By process, because a thread does not survive a fork.
_starting = threading.Lock()


def _background() -> asyncio.AbstractEventLoop:
    """The loop that blocking calls share, so that they share connections too."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = Loop()
            atexit.register(loop.stop)
        return _loops[os.getpid()].asyncio
