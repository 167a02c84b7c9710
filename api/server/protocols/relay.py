"""Relaying a turn in a protocol that cannot take text back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from typing import NamedTuple

from greenroom.actors.features.served.pauses import OpenCall, place_of
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.events import Chunk, Event, MessageEvent, Retry, Thinking, ToolDelta, ToolEnd, ToolStart
from greenroom.protocol.replies import Reply
from greenroom.server.feed import FeedReader
from greenroom.server.protocols.exchange import FrontEndExchange, Pause
from greenroom.server.web.errors import HttpError, Problem
from greenroom.server.web.responses import KEEP_ALIVE, frame

Frames = Iterable[object]

_WITHDRAWN = "The model did not finish this call, so the tool did not run."


class ShownCall(NamedTuple):
    """A tool call, as a client knows it."""

    id: str
    name: str
    message: str | None
    """The model's reply that has it. Code and scripts make calls that are in none."""


class Relay(ABC):
    """Turns events into another protocol's. Its client gets the reply's text exactly, or else an error."""

    _LAST_BYTES = b""

    def __init__(self, exchange: FrontEndExchange, known: Collection[str] = ()) -> None:
        """`known` has the ids of the calls that the client was sent before."""
        self._exchange = exchange
        self._message = ""
        self._sent: list[str] = []
        """The text of that message, the latest, so far."""
        self._ids = {
            call.id: call.place for call in exchange.before.calls if call.place is not None and call.id not in known
        }
        """The client's id for each call, by the runtime's, where they differ."""
        self._expected: dict[ShownCall, JsonObject] = {}
        """The latest reply's calls that have not begun."""
        self._streamed: dict[str, ShownCall] = {}
        """The calls whose arguments were streamed, and that have not begun."""
        self._attempt: set[str] = set()
        """Those of them that are of the model's latest attempt."""

    @abstractmethod
    def begin(self) -> Frames: ...

    @abstractmethod
    def text(self, message_id: str, delta: str) -> Frames: ...

    @abstractmethod
    def thinking(self, message_id: str, delta: str) -> Frames: ...

    def arguments(self, call: ShownCall, delta: str, is_first: bool) -> Frames:
        """A piece of a call's arguments. If the model starts again, a first piece comes again."""
        return ()

    def call(self, call: ShownCall, arguments: Json) -> Frames:
        """A call has begun."""
        return ()

    def result(self, call_id: str, name: str, content: str, is_error: bool) -> Frames:
        """A call has a result that did not come from this request."""
        return ()

    def withdraw(self, call: ShownCall, why: str) -> Frames:
        """A call whose arguments were streamed never began. With no result, a client would take it for its own."""
        return [*self.call(call, {}), *self.result(call.id, call.name, why, True)]

    @abstractmethod
    def end(self, reply: Reply, pause: Pause) -> Frames: ...

    @abstractmethod
    def fail(self, problem: Problem) -> object: ...

    def id_of(self, call: OpenCall) -> str:
        return self._ids.get(call.id, call.id)

    async def frames(self, reader: FeedReader | None = None) -> AsyncIterator[bytes]:
        """`reader` is for a client that reads the run again."""
        caller, run = self._exchange.caller, self._exchange.run
        yield b"".join(map(frame, self.begin()))
        ready: list[object] = []
        try:
            async for batch in (reader or run.reader).batches(caller.service.wait_for(run.outcome)):
                if batch.gap:
                    raise HttpError(409, "the client fell behind, and the text that it needs has gone", "Gap")
                for entry in batch.entries:
                    if run.turn in (None, entry.event.turn) and (event := caller.shown(entry.event)):
                        ready += self._translate(event)
                if ready or not batch.entries:
                    yield b"".join(map(frame, ready)) or KEEP_ALIVE
                    ready = []
            reply = await run.outcome
            for call in self._streamed.values():
                ready += self.withdraw(call, _WITHDRAWN)
            ready += self._rest_of(reply)
            ready += self.end(reply, await self._exchange.pause(reply))
        except Exception as error:
            ready.append(self.fail(caller.problem(error)))
        yield b"".join(map(frame, ready)) + self._LAST_BYTES

    def _translate(self, event: Event) -> Frames:
        match event:
            case Chunk():
                if event.id != self._message:
                    self._message, self._sent = event.id, []
                self._sent.append(event.delta)
                return self.text(event.id, event.delta)
            case Thinking():
                return self.thinking(event.id, event.delta)
            case Retry() if event.id == self._message:
                raise HttpError(409, f"the model started again after text was sent: {event.reason}", "TextWithdrawn")
            case Retry():
                self._attempt.clear()
            case ToolDelta():
                call = ShownCall(place_of(event.id, event.index), event.name, event.id)
                is_first, self._streamed[call.id] = call.id not in self._attempt, call
                self._attempt.add(call.id)
                return self.arguments(call, event.delta, is_first)
            case MessageEvent(message={"id": id, "tool_calls": calls}):
                self._expected = {
                    ShownCall(place_of(id, index), each["name"], id): each["arguments"]
                    for index, each in enumerate(calls)
                }
            case ToolStart(edited=False):
                return self.call(*self._identify(event))
            case ToolEnd() if not self._is_clients_result(event.id):
                return self.result(self._ids.get(event.id, event.id), event.name, event.content, event.is_error)
        return ()

    def _identify(self, event: ToolStart) -> tuple[ShownCall, Json]:
        """Calls begin in the order of their reply. One that goes through `ToolSearch` has its name as an argument.

        A client brings each call back as history, so it is shown as the model made it.
        """
        for call, arguments in self._expected.items():
            if event.name in (call.name, arguments.get("name")):
                del self._expected[call]
                self._streamed.pop(call.id, None)
                self._ids[event.id] = call.id
                return call, event.arguments if event.name == call.name else arguments
        return ShownCall(event.id, event.name, None), event.arguments

    def _is_clients_result(self, call_id: str) -> bool:
        return self._ids.get(call_id, call_id) in self._exchange.answers

    def _rest_of(self, reply: Reply) -> Iterator[object]:
        """A script, a tool or a middleware can give a reply that no model streamed."""
        sent = "".join(self._sent)
        if reply.status != "done" or reply.content == sent:
            return
        if reply.id != self._message:
            sent = ""
        if not reply.content.startswith(sent):
            raise HttpError(409, "the reply was changed after its text was sent", "TextWithdrawn")
        if rest := reply.content[len(sent) :]:
            yield from self.text(reply.id, rest)
