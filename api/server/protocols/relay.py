"""Relaying a turn in a protocol that can neither reattach nor take text back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator

from greenroom.protocol.events import Chunk, Event, Retry
from greenroom.protocol.replies import Reply
from greenroom.server.service import Caller, Run
from greenroom.server.web.errors import Problem, Refused
from greenroom.server.web.responses import KEEP_ALIVE, frame


class Relay(ABC):
    """Turns events into another protocol's. Its client gets the reply's text exactly, or else an error."""

    _LAST_BYTES = b""

    def __init__(self, caller: Caller, name: str) -> None:
        self._caller = caller
        self._name = name
        self._message = ""
        self._sent: list[str] = []
        """The text of that message, the latest, so far."""

    @abstractmethod
    def begin(self) -> Iterator[object]: ...

    @abstractmethod
    def text(self, message_id: str, delta: str) -> Iterator[object]: ...

    @abstractmethod
    def other(self, event: Event) -> Iterator[object]: ...

    @abstractmethod
    def end(self, reply: Reply) -> Iterator[object]: ...

    @abstractmethod
    def fail(self, problem: Problem) -> object: ...

    async def frames(self, run: Run) -> AsyncIterator[bytes]:
        yield b"".join(map(frame, self.begin()))
        ready: list[object] = []
        try:
            async for batch in run.reader.batches(self._caller.service.wait_for(run.outcome)):
                if batch.gap:
                    raise Refused(409, "the client fell behind, and the text that it needs has gone", "Gap")
                for entry in batch.entries:
                    if run.turn in (None, entry.event.turn) and (event := self._caller.shown(entry.event)):
                        ready += self._translate(event)
                if ready or not batch.entries:
                    yield b"".join(map(frame, ready)) or KEEP_ALIVE
                    ready = []
            reply = await run.outcome
            ready += self._rest_of(reply)
            ready += self.end(reply)
        except Exception as error:
            ready.append(self.fail(self._caller.problem(error)))
        yield b"".join(map(frame, ready)) + self._LAST_BYTES

    def _translate(self, event: Event) -> Iterator[object]:
        if isinstance(event, Chunk):
            if event.id != self._message:
                self._message, self._sent = event.id, []
            self._sent.append(event.delta)
            return self.text(event.id, event.delta)
        if isinstance(event, Retry) and event.id == self._message:
            raise Refused(409, f"the model started again after text was sent: {event.reason}", "TextWithdrawn")
        return self.other(event)

    def _rest_of(self, reply: Reply) -> Iterator[object]:
        """A script, a tool or a middleware can give a reply that no model streamed."""
        sent = "".join(self._sent)
        if reply.status != "done" or reply.content == sent:
            return
        if reply.id != self._message:
            sent = ""
        if not reply.content.startswith(sent):
            raise Refused(409, "the reply was changed after its text was sent", "TextWithdrawn")
        if rest := reply.content[len(sent) :]:
            yield from self.text(reply.id, rest)

    def _refuse_pause(self, reply: Reply) -> None:
        """For a one-off conversation, which is gone before anyone could answer it."""
        if reply.status == "paused":
            message = "the turn needs a person's answer, which a one-off cannot wait for; set remember"
            if self._name in self._caller.kinds():
                message += f", and {self._caller.how_to_name(self._name)}"
            raise Refused(409, message, "Paused")
