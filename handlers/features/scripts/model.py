"""`host.llm` for a user's script: its own messages and system text, and chunks that pass through it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from greenroom.handlers.effect import Effect, Handler
from greenroom.handlers.features.scripts.messages import without_native
from greenroom.handlers.hooks import Hooks, Proceed
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.playback import REWRITTEN_BY_SCRIPT
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message, to_messages
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import ScriptError, UsageError
from greenroom.protocol.events import Chunk, Event, Retry
from greenroom.protocol.usage import ModelCall

_OPTIONS = {"from": int, "to": int, "messages": list, "system": str, "tools": bool, "watch": bool}


class ChunkRelay:
    """The audience of a model's draft. It lends each chunk to the script, and publishes what comes back."""

    listening = True

    def __init__(self, effect: Effect) -> None:
        self._effect = effect
        self.published = Draft(effect.id, effect.turn, effect.options.limits.message_mb)
        self._waiting: list[str] = []
        self._complete = self._lent_last = self._closed = False
        self._changed, self._drained = asyncio.Event(), asyncio.Event()
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        """Numbered in the journal, so that the script's answer to an earlier attempt is known, after a crash too."""
        self._attempt: int = self._effect.notes.get("attempt", 0) + 1
        self._effect.note("attempt", self._attempt)
        self._waiting.clear()

    def emit(self, kind: type[Event], *fields: object) -> None:
        if kind is Chunk:
            self._waiting.append(str(fields[1]))
            self._changed.set()
        elif kind is Retry:
            self._begin_attempt()
            self.published.restart(str(fields[1]))
        else:
            self._effect.turn.emit(kind, *fields)

    async def pace(self) -> None:
        await self._effect.turn.pace()

    def spend(self, call: ModelCall) -> None:
        self._effect.turn.spend(call)

    async def exchange(self, attempt: int, texts: list[str]) -> JsonObject | None:
        """Publish the answer to the last batch, and wait for the next. `None` comes once the call has its result."""
        if attempt == self._attempt:
            for text in filter(None, texts):
                self.published.add_text(text)
            await self.published.pace()
            if self._lent_last:
                self._drained.set()
        while not self._closed and (self._lent_last or not (self._waiting or self._complete)):
            self._changed.clear()
            await self._changed.wait()
        if self._closed:
            return None
        deltas, self._waiting, self._lent_last = self._waiting, [], self._complete
        return {"attempt": self._attempt, "deltas": deltas, "last": self._complete}

    async def finish(self, reply: Message) -> None:
        """Wait until the script has seen every chunk, and give the reply the text that was published."""
        drafts = self._effect.turn.drafts
        drafts[reply.id] = self.published
        self._complete = True
        self._changed.set()
        await self._drained.wait()
        del drafts[reply.id]
        if reply.body["content"] != self.published.content:
            self._effect.note(REWRITTEN_BY_SCRIPT, True)
        reply.body["content"] = self.published.content

    def close(self) -> None:
        self._closed = True
        self._changed.set()


class ModelCalls:
    """Wraps the agent's own handler, so that its limits and middleware apply to every call."""

    def __init__(self, call_model: Callable[[Effect, Json], Awaitable[Message]]) -> None:
        self._call_model = call_model
        self._relays: dict[str, ChunkRelay] = {}
        self.effects: dict[str, Handler] = {"llm": self._call, "chunks": self._exchange}

    async def _call(self, effect: Effect, payload: Json) -> Message:
        _check(payload)
        span = {name: payload[name] for name in ("from", "to") if name in payload}
        if len(span) == len(payload):
            return await self._call_model(effect, span)
        own = _read_messages(payload["messages"]) if "messages" in payload else None
        relay = ChunkRelay(effect) if payload.get("watch") else None
        options, adapter = effect.options, _Adapter(own, payload.get("tools", True), relay)
        effect.options = options.replace(
            system=payload.get("system", options.system),
            middleware=Hooks([adapter, *options.middleware.items]),
            output=options.output if own is None else None,
            check_answer=options.check_answer if own is None else None,
        )
        span = span if own is None else {"to": 0}
        if relay is None:
            return await self._call_model(effect, span)
        self._relays[effect.key] = relay
        try:
            reply = await self._call_model(effect, span)
            await relay.finish(reply)
            return reply
        finally:
            self._relays.pop(effect.key).close()

    async def _exchange(self, _effect: Effect, payload: Json) -> Json:
        match payload:
            case [int(number), int(attempt), list(texts)] if all(type(text) is str for text in texts):
                relay = self._relays.get(str(number))
                return None if relay is None else await relay.exchange(attempt, texts)
        raise ScriptError(f"the script sent malformed chunks: {payload!r:.80}")


@dataclass(frozen=True, eq=False)
class _Adapter:
    """The outermost middleware of one call."""

    own: History | None
    tools: bool
    relay: ChunkRelay | None

    async def model(self, request: ModelRequest, proceed: Proceed) -> Json:
        if request.summarising:
            return await proceed(request)
        prompt, drafts, message_id = request.prompt, request.effect.turn.drafts, request.effect.id
        if self.own is not None:
            prompt["messages"] = self.own.bodies(0, len(self.own.messages))
            prompt["system"] = "\n\n".join(filter(None, (prompt["system"], *self.own.system)))
        if not self.tools:
            prompt["tools"] = []
            prompt.pop("hosted_tools", None)
        if self.relay is not None and drafts[message_id] is not self.relay.published:
            drafts[message_id].audience = self.relay
            drafts[message_id] = self.relay.published  # A cancel keeps this text, not the model's own.
        return await proceed(request)


def _check(payload: Json) -> None:
    if type(payload) is not dict:
        raise ScriptError(f"host.llm takes an object of options; got {payload!r:.80}")
    for name, value in payload.items():
        if name not in _OPTIONS:
            raise ScriptError(f"host.llm has no option {name!r:.40}")
        if type(value) is not _OPTIONS[name]:
            raise ScriptError(f"host.llm: {name} has the wrong type: {value!r:.40}")


def _read_messages(given: list[Json]) -> History:
    try:
        messages = to_messages(given, 0)
    except UsageError as error:
        raise ScriptError(f"host.llm: {str(error).replace('history', 'messages', 1)}") from None
    return History(Message(message.id, 0, without_native(message.body), message.marks) for message in messages)
