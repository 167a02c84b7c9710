"""AG-UI, the event protocol of front ends such as CopilotKit."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import QuestionNotFound, UsageError
from greenroom.protocol.events import Event, MessageEvent, Thinking, ToolEnd, ToolStart
from greenroom.protocol.replies import Question, Reply
from greenroom.server.protocols.content import Call, Given, Name, Said, earlier_messages, last_message
from greenroom.server.protocols.relay import Relay
from greenroom.server.service import Answer, Caller, Run
from greenroom.server.web.errors import Problem, Refused
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


class RunMessage(Struct, rename="camel"):
    role: str
    content: Given | JsonObject | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None

    def said(self) -> Said:
        content = None if isinstance(self.content, dict) else self.content  # Only an activity has such content.
        return Said(self.role, content, self.tool_calls, self.tool_call_id)


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, rename="camel"):
    """`tools`, `context`, `state` and `forwardedProps` are ignored."""

    thread_id: str
    run_id: str
    messages: list[RunMessage]
    resume: list[ResumeEntry] | None = None


async def ag_ui(caller: Caller, agent: Name, body: RunInput, remember: bool = False) -> Response:
    """Run a turn in a conversation of its own or, with `remember`, in the stored one that `agent` names."""
    messages = await caller.checked(lambda: [message.said() for message in body.messages])
    if body.resume:
        if not remember:
            raise UsageError("only a stored conversation can be resumed; set remember")
        run = await _resume(caller, agent, body.resume)
    else:
        message, history = await caller.checked(partial(last_message, messages)), partial(earlier_messages, messages)
        run = await (caller.send(agent, message) if remember else caller.send_once(agent, history, message))
    return event_stream(_Events(caller, agent, body, remember).frames(run))


async def _resume(caller: Caller, name: str, entries: list[ResumeEntry]) -> Run:
    """Every entry is checked before any is acted on."""
    asked = {question.id: question for question in await (await caller.existing(name)).aio.pending()}
    answers = []
    for entry in entries:
        if (question := asked.pop(entry.interrupt_id, None)) is None:
            raise QuestionNotFound(f"there is no open question {entry.interrupt_id!r:.80}")
        answers.append(_answer(question, entry))
    return await caller.answer(name, answers)


def _answer(question: Question, entry: ResumeEntry) -> Answer:
    if entry.status == "cancelled":
        return Answer(question.id, "denied")
    if question.kind != "approval":
        return Answer(question.id, "answered", entry.payload)
    match entry.payload:
        case {"approved": True}:
            return Answer(question.id, "approved", entry.payload.get("editedArgs"))
        case {"approved": False}:
            return Answer(question.id, "denied")
    raise UsageError('the payload for an approval is {"approved": true} or {"approved": false}')


class _Events(Relay):
    def __init__(self, caller: Caller, name: str, request: RunInput, remember: bool) -> None:
        super().__init__(caller, name)
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._remember = remember
        self._calls = {call.id for message in request.messages for call in message.tool_calls or ()}
        self._parent: str | None = None
        """The message that made the latest tool calls."""
        self._open: tuple[str, str] | None = None
        """The kind and id of the message that is being written."""

    def begin(self) -> Iterator[object]:
        yield {"type": "RUN_STARTED", **self._ids}

    def text(self, message_id: str, delta: str) -> Iterator[object]:
        return self._write("TEXT", message_id, delta)

    def other(self, event: Event) -> Iterator[object]:
        if isinstance(event, Thinking):
            yield from self._write("REASONING", f"{event.id}.thinking", event.delta)
        elif isinstance(event, MessageEvent) and event.message.get("tool_calls"):
            self._parent = event.message["id"]
        elif isinstance(event, ToolStart) and not event.edited and event.id not in self._calls:
            self._calls.add(event.id)
            yield from self._close()
            call, parent = {"toolCallId": event.id}, {"parentMessageId": self._parent} if self._parent else {}
            yield {"type": "TOOL_CALL_START", **call, "toolCallName": event.name, **parent}
            yield {"type": "TOOL_CALL_ARGS", **call, "delta": encode(event.arguments).decode()}
            yield {"type": "TOOL_CALL_END", **call}
        elif isinstance(event, ToolEnd):
            yield from self._close()
            result = {"messageId": f"{event.id}.result", "toolCallId": event.id, "content": event.content}
            yield {"type": "TOOL_CALL_RESULT", "role": "tool", **result}

    def end(self, reply: Reply) -> Iterator[object]:
        yield from self._close()
        if not self._remember:
            self._refuse_pause(reply)
        if reply.stop:  # The protocol has no other way to say that the text is not a whole answer.
            raise Refused(409, f"the reply is not whole: the model stopped with {reply.stop!r}", reply.stop)
        outcome: JsonObject = {"type": "success" if reply.status == "done" else "cancelled"}
        if reply.status == "paused":
            outcome = {"type": "interrupt", "interrupts": list(map(_interrupt, reply.pending))}
        result = {} if reply.output is None else {"result": reply.to_dict()["output"]}
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, **result}

    def fail(self, problem: Problem) -> object:
        return {"type": "RUN_ERROR", "code": problem.type, "message": problem.message}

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


def _interrupt(question: Question) -> JsonObject:
    interrupt: JsonObject = {"id": question.id, "reason": "input_required", "metadata": {"payload": question.payload}}
    if question.kind == "approval":
        message = f"Allow {question.payload['tool']}?"
        return interrupt | {"reason": "confirmation", "message": message, "responseSchema": _APPROVAL}
    return interrupt | {"message": question.payload} if isinstance(question.payload, str) else interrupt


OPERATIONS = [Operation("POST", "/ag-ui", ag_ui)]
