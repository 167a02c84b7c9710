"""OpenAI's Chat Completions, where the model is an agent or a kind."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from starlette.responses import Response

from greenroom.protocol.data import JsonObject, Record
from greenroom.protocol.errors import AgentNotFound, UsageError
from greenroom.protocol.events import Event, Thinking
from greenroom.protocol.replies import Reply
from greenroom.server.protocols.content import Name, Said, earlier_messages, last_message
from greenroom.server.protocols.relay import Relay
from greenroom.server.service import Caller, Run
from greenroom.server.web.errors import Failure, Problem, Refused
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream

_FINISH_REASONS = {None: "stop", "length": "length", "refusal": "content_filter"}


class StreamOptions(Struct):
    include_usage: bool | None = None


class CompletionRequest(Struct):
    """Other fields, such as `temperature`, are ignored: the agent's own options hold.

    `tools` is among them. It only offers tools, and clients such as Open WebUI send theirs with every request.
    """

    model: Name
    messages: list[Said]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    remember: bool = False
    n: int | None = None
    tool_choice: str | JsonObject | None = None
    response_format: JsonObject | None = None


class Completion(Record, frozen=True):
    id: str
    created: int
    model: str
    choices: list[JsonObject]
    usage: JsonObject
    object: str = "chat.completion"


class Model(Record, frozen=True):
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "greenroom"


class Models(Record, frozen=True):
    data: list[Model]
    object: str = "list"


async def models(caller: Caller) -> Models:
    """The caller's kinds and named agents."""
    return Models([Model(name) for name in caller.models()])


async def model(caller: Caller, id: Name) -> Model:
    """One of the caller's kinds or named agents."""
    if id not in caller.models():
        raise AgentNotFound(f"there is no kind or agent named {id!r:.200}")
    return Model(id)


async def completions(caller: Caller, body: CompletionRequest) -> Completion | Response:
    """Run a turn in a conversation of its own or, with `remember`, in the stored one that `model` names."""
    if body.tool_choice not in (None, "auto", "none"):
        raise UsageError("tool_choice cannot require a call: an agent calls only its own tools")
    if body.n not in (None, 1) or body.response_format not in (None, {"type": "text"}):
        raise UsageError("n and response_format cannot be given: an agent gives one reply, in its own form")
    message = await caller.checked(partial(last_message, body.messages))
    if not body.remember:
        run = await caller.send_once(body.model, partial(earlier_messages, body.messages), message)
    elif len(body.messages) == 1:
        run = await caller.send(body.model, message)
    else:
        raise UsageError("with remember the server has the history, so send only the new message")
    relay = _Chunks(caller, body, run)
    return event_stream(relay.frames(run)) if body.stream else relay.whole(await run.outcome)


class _Chunks(Relay):
    _LAST_BYTES = b"data: [DONE]\n\n"

    def __init__(self, caller: Caller, request: CompletionRequest, run: Run) -> None:
        super().__init__(caller, request.model)
        self._remember = request.remember
        self._wants_usage = request.stream_options is not None and request.stream_options.include_usage
        self._head: JsonObject = {"id": f"chatcmpl-{run.turn}", "created": int(time.time()), "model": request.model}
        self._speaking: str | None = None

    def whole(self, reply: Reply) -> Completion:
        message = {"role": "assistant", "content": reply.content}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(reply)}
        return Completion(**self._head, choices=[choice], usage=_usage(reply))

    def begin(self) -> Iterator[object]:
        yield self._chunk({"role": "assistant", "content": ""})

    def text(self, message_id: str, delta: str) -> Iterator[object]:
        before, self._speaking = self._speaking, message_id
        yield self._chunk({"content": delta if before in (None, message_id) else f"\n\n{delta}"})

    def other(self, event: Event) -> Iterator[object]:
        if isinstance(event, Thinking):
            yield self._chunk({"reasoning_content": event.delta})

    def end(self, reply: Reply) -> Iterator[object]:
        yield self._chunk({}, self._finish_reason(reply))
        if self._wants_usage:
            yield self._chunk({}) | {"choices": [], "usage": _usage(reply)}

    def fail(self, problem: Problem) -> object:
        return Failure(problem)

    def _chunk(self, delta: JsonObject, finish_reason: str | None = None) -> JsonObject:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _finish_reason(self, reply: Reply) -> str:
        if not self._remember:
            self._refuse_pause(reply)
        if reply.status == "paused":
            raise Refused(409, "the turn waits for a person's answer; see /api/questions", "Paused")
        if reply.status == "cancelled":
            raise Refused(409, "the turn was cancelled", "Cancelled")
        return _FINISH_REASONS[reply.stop]


def _usage(reply: Reply) -> JsonObject:
    given, made = reply.usage.input_tokens, reply.usage.output_tokens
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


OPERATIONS = [
    Operation("GET", "/v1/models", models),
    Operation("GET", "/v1/models/{id}", model),
    Operation("POST", "/v1/chat/completions", completions),
]
