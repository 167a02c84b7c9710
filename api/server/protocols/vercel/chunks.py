"""A turn's events as the chunks of one message."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from greenroom.protocol.data import Json, parse
from greenroom.protocol.replies import Reply
from greenroom.server.protocols.content import QUESTION_PREFIX, QUESTION_TOOL
from greenroom.server.protocols.exchange import FrontEndExchange, Pause, reference
from greenroom.server.protocols.relay import Relay, ShownCall
from greenroom.server.protocols.vercel.messages import Part, UIMessage, input_chunk, outcome_chunks, to_chunks
from greenroom.server.web.errors import Problem

_FINISH_REASONS = {None: "stop", "length": "length", "refusal": "content-filter"}


class Chunks(Relay):
    """`continued` is the message that a paused turn goes on with. A replay has to make that again first."""

    _LAST_BYTES = b"data: [DONE]\n\n"

    def __init__(self, exchange: FrontEndExchange, continued: UIMessage | None, *, is_replay: bool = False) -> None:
        self._parts = {part.tool_call_id: part for part in continued.parts if part.tool} if continued else {}
        """The calls that the client has already."""
        super().__init__(exchange, self._parts)
        self._continued = continued
        self._is_replay = is_replay
        self._shown = set(self._parts)
        self._denied: set[str] = set()
        self._step: str | None = None
        self._open: tuple[str, str] | None = None
        """The type and id of the part that is being written."""

    def begin(self) -> Iterator[object]:
        continued, answers = self._continued, self._exchange.answers
        yield {"type": "start", "messageId": continued.id if continued else self._exchange.run.turn}
        if continued and self._is_replay:
            yield from to_chunks(continued)
        for id, part in self._parts.items():
            if part.approval and (answer := answers.get(part.approval.id)):
                if answer.verdict == "denied":
                    self._denied.add(id)
                    yield {"type": "tool-output-denied", "toolCallId": id}
                elif id.startswith(QUESTION_PREFIX):  # No event will tell of this call, which is another's.
                    yield {"type": "tool-output-available", "toolCallId": id, "output": "Approved."}
            elif id in answers:  # Once it is marked as the provider's, it no longer makes the client send again.
                yield from outcome_chunks(part)

    def text(self, message_id: str, delta: str) -> Iterator[object]:
        return self._write("text", message_id, delta)

    def thinking(self, message_id: str, delta: str) -> Iterator[object]:
        return self._write("reasoning", message_id, delta)

    def arguments(self, call: ShownCall, delta: str, is_first: bool) -> Iterator[object]:
        if is_first:
            yield from self._enter(call.message)
            yield {"type": "tool-input-start", "toolCallId": call.id, "toolName": call.name, "providerExecuted": True}
        yield {"type": "tool-input-delta", "toolCallId": call.id, "inputTextDelta": delta}

    def call(self, call: ShownCall, arguments: Json) -> Iterator[object]:
        """The client brings the message back as history, so that has only the model's own calls."""
        if call.message is not None:
            yield from self._enter(call.message)
            self._shown.add(call.id)
            yield input_chunk(call.id, call.name, arguments)

    def withdraw(self, call: ShownCall, why: str) -> Iterator[object]:
        """Its step may be over, and only a result finds a call in an earlier one."""
        yield {"type": "tool-output-error", "toolCallId": call.id, "errorText": why}

    def result(self, call_id: str, name: str, content: str, is_error: bool) -> Iterator[object]:
        if call_id in self._shown and call_id not in self._denied:
            state = "output-error" if is_error else "output-available"
            yield from outcome_chunks(
                Part(name, tool_call_id=call_id, state=state, output=_value(content), error_text=content)
            )

    def end(self, reply: Reply, pause: Pause) -> Iterator[object]:
        yield from self._close()
        yield from self._ask(pause)
        for number, source in enumerate(reply.citations):
            cited = {"sourceId": f"{reply.id}-{number}"} | ({"title": source.title} if source.title else {})
            if source.url:
                yield {"type": "source-url", "url": source.url, **cited}
            else:
                yield {"type": "source-document", "mediaType": "application/octet-stream", "title": "", **cited}
        if reply.output is not None:
            yield {"type": "data-output", "data": reply.to_dict()["output"]}
        if self._step is not None:
            yield {"type": "finish-step"}
        if reply.status == "cancelled":
            yield {"type": "abort"}
        else:
            reason = "tool-calls" if reply.status == "paused" else _FINISH_REASONS[reply.stop]
            yield {"type": "finish", "finishReason": reason}

    def fail(self, problem: Problem) -> object:
        return {"type": "error", "errorText": f"{problem.type}: {problem.message}"}

    def _ask(self, pause: Pause) -> Iterator[object]:
        """What the client was asked before is not sent again: it may be running that, or have answered meanwhile."""
        for call, question in pause.calls:
            if (part := self._parts.get(id := self.id_of(call))) is None or part.provider_executed:
                yield input_chunk(id, question.payload["tool"], question.payload["arguments"], for_client=True)
        asked = {*self._parts, *(part.approval.id for part in self._parts.values() if part.approval)}
        apart = []
        for question, asking in pause.questions:
            if (id := reference(self._exchange.run.turn, question)) in asked:
                continue
            if question.kind == "approval" and asking is not None and self.id_of(asking) in self._shown:
                yield {"type": "tool-approval-request", "toolCallId": self.id_of(asking), "approvalId": id}
            else:
                apart.append((id, question))
        if apart:  # A client sends once all the calls of the last step are settled, which the asking one cannot be.
            yield from self._enter("questions")
        for id, question in apart:
            if question.kind == "approval":
                yield input_chunk(id, question.payload["tool"], question.payload["arguments"])
                yield {"type": "tool-approval-request", "toolCallId": id, "approvalId": id}
            else:
                yield input_chunk(
                    id, QUESTION_TOOL, {"kind": question.kind, "payload": question.payload}, for_client=True
                )

    def _write(self, kind: str, message_id: str, delta: str) -> Iterator[object]:
        if self._open != (kind, message_id):
            yield from self._enter(message_id)
            self._open = kind, message_id
            yield {"type": f"{kind}-start", "id": message_id}
        yield {"type": f"{kind}-delta", "id": message_id, "delta": delta}

    def _enter(self, step: str | None) -> Iterator[object]:
        """Make room for a new part. Each reply of the model's is a step."""
        yield from self._close()
        if step != self._step:
            if self._step is not None:
                yield {"type": "finish-step"}
            self._step = step
            yield {"type": "start-step"}

    def _close(self) -> Iterator[object]:
        if self._open is not None:
            (kind, message_id), self._open = self._open, None
            yield {"type": f"{kind}-end", "id": message_id}


def _value(content: str) -> Json:
    """A page draws a result from its fields, and the event has only its text."""
    if content.startswith(("{", "[")):
        with suppress(ValueError):
            return parse(content)
    return content
