"""AG-UI, the event protocol of front ends such as CopilotKit."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response as HttpResponse

from greenroom.protocol.data import Json, JsonObject, encode, parse
from greenroom.protocol.errors import QuestionNotFound
from greenroom.protocol.replies import Reply
from greenroom.server.protocols.content import Call, Given, Name, Said
from greenroom.server.protocols.exchange import FrontEndExchange, Pause, Response, Waiting, reference
from greenroom.server.protocols.offers import Offer
from greenroom.server.protocols.relay import Relay, ShownCall
from greenroom.server.service import HttpCaller
from greenroom.server.web.errors import HttpError, Problem
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream, frame

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class RunMessage(Struct, rename="camel"):
    role: str
    content: Given | JsonObject | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def said(self) -> Said:
        content = None if isinstance(self.content, dict) else self.content  # Only an activity has such content.
        if self.role == "tool" and self.error:
            return Said(self.role, self.error, None, self.tool_call_id, is_error=True)
        return Said(self.role, content, self.tool_calls, self.tool_call_id)


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, rename="camel"):
    """`context`, `state` and `forwardedProps` are ignored."""

    thread_id: str
    run_id: str
    messages: list[RunMessage]
    tools: list[Offer] | None = None
    resume: list[ResumeEntry] | None = None


async def ag_ui(caller: HttpCaller, agent: Name, body: RunInput, remember: bool = False) -> HttpResponse:
    """Run a turn in a conversation of its own or, with `remember`, in the stored one that `agent` names."""
    messages = await caller.checked(lambda: [message.said() for message in body.messages])
    responses = [Response(entry.interrupt_id, entry.status, entry.payload) for entry in body.resume or ()]
    # A client must cover every interrupt before it can do anything else, even one that has expired.
    is_dismissal = bool(responses) and all(response.status == "cancelled" for response in responses)
    exchange, ids = FrontEndExchange(caller, agent, remember), {"threadId": body.thread_id, "runId": body.run_id}
    try:
        await exchange.open(messages, body.tools or (), () if is_dismissal and _moves_on(messages) else responses)
    except QuestionNotFound:
        if not is_dismissal or (remember and await (await caller.existing(agent)).aio.pending()):
            raise
        return event_stream(_nothing_to_cancel(ids))
    known = {call.id for message in messages for call in message.tool_calls or ()}
    return event_stream(_Events(exchange, known, ids).frames())


def _moves_on(messages: Sequence[Said]) -> bool:
    """Whether the user has written again since the calls that wait."""
    if not messages or messages[-1].role != "user":
        return False
    answered = set()
    for message in reversed(messages[:-1]):
        if message.role == "user":
            break
        answered.add(message.tool_call_id)
        if any(call.id not in answered for call in message.tool_calls or ()):
            return True
    return False


async def _nothing_to_cancel(ids: JsonObject) -> AsyncIterator[bytes]:
    yield frame({"type": "RUN_STARTED", **ids})
    yield frame({"type": "RUN_FINISHED", **ids, "outcome": {"type": "cancelled"}})


class _Events(Relay):
    def __init__(self, exchange: FrontEndExchange, known: set[str], ids: JsonObject) -> None:
        super().__init__(exchange, known)
        self._run = ids
        self._parent: str | None = None
        """The message that made the latest tool calls."""
        self._open: tuple[str, str] | None = None
        """The kind and id of the message that is being written."""
        self._pieces: dict[str, tuple[str, list[str]]] = {}
        """The name and the arguments so far of each call that is being written."""
        self._sent_calls: dict[str, Json] = {}

    def begin(self) -> Iterator[object]:
        yield {"type": "RUN_STARTED", **self._run}

    def text(self, message_id: str, delta: str) -> Iterator[object]:
        return self._write("TEXT", message_id, delta)

    def thinking(self, message_id: str, delta: str) -> Iterator[object]:
        return self._write("REASONING", f"{message_id}.thinking", delta)

    def arguments(self, call: ShownCall, delta: str, is_first: bool) -> Iterator[object]:
        if is_first:
            yield from self._close()
            yield from self._end_call(call.id)  # To start a call again replaces it.
            self._parent = call.message or self._parent
            parent = {"parentMessageId": self._parent} if self._parent else {}
            self._pieces[call.id] = call.name, []
            yield {"type": "TOOL_CALL_START", "toolCallId": call.id, "toolCallName": call.name, **parent}
        self._pieces[call.id][1].append(delta)
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": delta}

    def call(self, call: ShownCall, arguments: Json) -> Iterator[object]:
        if self._written(call.id) != (call.name, arguments):
            yield from self.arguments(call, encode(arguments).decode(), True)
        self._sent_calls[call.id] = arguments
        yield from self._end_call(call.id)

    def result(self, call_id: str, name: str, content: str, is_error: bool) -> Iterator[object]:
        yield from self._close()
        result = {"messageId": f"{call_id}.result", "toolCallId": call_id, "content": content}
        yield {"type": "TOOL_CALL_RESULT", "role": "tool", **result}

    def end(self, reply: Reply, pause: Pause) -> Iterator[object]:
        yield from self._close()
        if reply.stop:  # The protocol has no other way to say that the text is not a whole answer.
            raise HttpError(409, f"the reply is not whole: the model stopped with {reply.stop!r}", reply.stop)
        for call, question in pause.calls:  # An earlier run began it, or an approver or a middleware changed it.
            if self._sent_calls.get(id := self.id_of(call)) != (arguments := question.payload["arguments"]):
                yield from self.call(ShownCall(id, question.payload["tool"], None), arguments)
        outcome: JsonObject = {"type": "cancelled" if reply.status == "cancelled" else "success"}
        if pause.questions:
            outcome = {"type": "interrupt", "interrupts": list(map(self._interrupt, pause.questions))}
        elif pause.calls:
            outcome["pendingToolCallIds"] = [self.id_of(call) for call, _ in pause.calls]
        result = {} if reply.output is None else {"result": reply.to_dict()["output"]}
        yield {"type": "RUN_FINISHED", **self._run, "outcome": outcome, **result}

    def fail(self, problem: Problem) -> object:
        return {"type": "RUN_ERROR", "code": problem.type, "message": problem.message}

    def _written(self, call_id: str) -> tuple[str, Json] | None:
        with suppress(KeyError, ValueError):
            name, pieces = self._pieces[call_id]
            return name, parse("".join(pieces))
        return None

    def _end_call(self, call_id: str) -> Iterator[object]:
        if self._pieces.pop(call_id, None):
            yield {"type": "TOOL_CALL_END", "toolCallId": call_id}

    def _write(self, kind: str, message_id: str, delta: str) -> Iterator[object]:
        message = {"messageId": message_id}
        if self._open != (kind, message_id):
            yield from self._close()
            self._open = kind, message_id
            if kind == "REASONING":
                yield {"type": "REASONING_START", **message}
            yield {"type": f"{kind}_MESSAGE_START", **message, "role": "assistant" if kind == "TEXT" else "reasoning"}
        yield {"type": f"{kind}_MESSAGE_CONTENT", **message, "delta": delta}

    def _close(self) -> Iterator[object]:
        if self._open is not None:
            (kind, message_id), self._open = self._open, None
            yield {"type": f"{kind}_MESSAGE_END", "messageId": message_id}
            if kind == "REASONING":
                yield {"type": "REASONING_END", "messageId": message_id}

    def _interrupt(self, waiting: Waiting) -> JsonObject:
        (question, call), exchange = waiting, self._exchange
        interrupt: JsonObject = {
            "id": question.id if exchange.remember else reference(exchange.run.turn, question),
            "reason": "input_required",
            "metadata": {"payload": question.payload},
        }
        if call is not None:
            interrupt["toolCallId"] = self.id_of(call)
        if question.expires is not None:
            with suppress(OverflowError, ValueError):  # It is too far off to be a date.
                interrupt["expiresAt"] = datetime.fromtimestamp(question.expires, UTC).isoformat()
        if question.kind == "approval":
            message = f"Allow {question.payload['tool']}?"
            return interrupt | {"reason": "confirmation", "message": message, "responseSchema": _APPROVAL}
        return interrupt | {"message": question.payload} if isinstance(question.payload, str) else interrupt


OPERATIONS = [Operation("POST", "/ag-ui", ag_ui)]
