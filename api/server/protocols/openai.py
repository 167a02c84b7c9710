"""OpenAI's Chat Completions, where the model is an agent or a kind."""

from __future__ import annotations

import time
from collections.abc import Iterator

from msgspec import Struct
from starlette.responses import Response

from greenroom.protocol.data import Json, JsonObject, Record, encode, new_id
from greenroom.protocol.errors import AgentNotFound, UsageError
from greenroom.protocol.replies import Reply
from greenroom.server.protocols.content import QUESTION_TOOL, Name, Said
from greenroom.server.protocols.exchange import FrontEndExchange, Pause, as_identifier, reference
from greenroom.server.protocols.offers import Offer
from greenroom.server.protocols.relay import Relay
from greenroom.server.service import HttpCaller
from greenroom.server.web.errors import Failure, HttpError, Problem
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream

_FINISH_REASONS = {None: "stop", "length": "length", "refusal": "content_filter"}


class StreamOptions(Struct):
    include_usage: bool | None = None


class ClientTool(Struct):
    """One that is not a function is ignored."""

    function: Offer | None = None


class CompletionRequest(Struct):
    """Other fields, such as `temperature`, are ignored: the agent's own options hold."""

    model: Name
    messages: list[Said]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    remember: bool = False
    n: int | None = None
    tools: list[ClientTool] | None = None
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


async def models(caller: HttpCaller) -> Models:
    """The caller's kinds and named agents."""
    return Models([Model(name) for name in caller.models()])


async def model(caller: HttpCaller, id: Name) -> Model:
    """One of the caller's kinds or named agents."""
    if id not in caller.models():
        raise AgentNotFound(f"there is no kind or agent named {id!r:.200}")
    return Model(id)


async def completions(caller: HttpCaller, body: CompletionRequest) -> Completion | Response:
    """Run a turn in a conversation of its own or, with `remember`, in the stored one that `model` names."""
    if body.tool_choice not in (None, "auto", "none"):
        raise UsageError("tool_choice cannot require a call: an agent chooses its calls itself")
    if body.n not in (None, 1) or body.response_format not in (None, {"type": "text"}):
        raise UsageError("n and response_format cannot be given: an agent gives one reply, in its own form")
    if body.remember and len(body.messages) > 1 and body.messages[-1].role != "tool":
        raise UsageError("with remember the server has the history, so send only the new message")
    offers = [tool.function for tool in body.tools or () if tool.function]
    shows_questions = any(offer.name == QUESTION_TOOL for offer in offers)
    exchange = FrontEndExchange(caller, body.model, body.remember, shows_questions=shows_questions)
    await exchange.open(body.messages, () if body.tool_choice == "none" else offers)
    relay = _Chunks(exchange, body, shows_questions)
    return event_stream(relay.frames()) if body.stream else await relay.whole()


class _Chunks(Relay):
    """A client runs every call that it is sent, so it hears nothing of the agent's own."""

    _LAST_BYTES = b"data: [DONE]\n\n"

    def __init__(self, exchange: FrontEndExchange, request: CompletionRequest, shows_questions: bool) -> None:
        super().__init__(exchange)
        self._shows_questions = shows_questions
        self._wants_usage = request.stream_options is not None and request.stream_options.include_usage
        self._head: JsonObject = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": request.model}
        self._speaking: str | None = None

    async def whole(self) -> Completion:
        reply = await self._exchange.run.outcome
        calls = self._calls(reply, await self._exchange.pause(reply))
        message: JsonObject = {"role": "assistant", "content": reply.content} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return Completion(**self._head, choices=[choice], usage=self._usage(reply))

    def begin(self) -> Iterator[object]:
        yield self._chunk({"role": "assistant", "content": ""})

    def text(self, message_id: str, delta: str) -> Iterator[object]:
        before, self._speaking = self._speaking, message_id
        yield self._chunk({"content": delta if before in (None, message_id) else f"\n\n{delta}"})

    def thinking(self, message_id: str, delta: str) -> Iterator[object]:
        yield self._chunk({"reasoning_content": delta})

    def end(self, reply: Reply, pause: Pause) -> Iterator[object]:
        for index, call in enumerate(self._calls(reply, pause)):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, _finish_reason(reply))
        if self._wants_usage:
            yield self._chunk({}) | {"choices": [], "usage": self._usage(reply)}

    def fail(self, problem: Problem) -> object:
        return Failure(problem)

    def _chunk(self, delta: JsonObject, finish_reason: str | None = None) -> JsonObject:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _calls(self, reply: Reply, pause: Pause) -> list[JsonObject]:
        calls = [_call(as_identifier(call), q.payload["tool"], q.payload["arguments"]) for call, q in pause.calls]
        for question, _ in pause.questions if self._shows_questions else ():
            asked = {"kind": question.kind, "payload": question.payload}
            calls.append(_call(reference(self._exchange.run.turn, question), QUESTION_TOOL, asked))
        if reply.status == "paused" and not calls:
            raise HttpError(409, "the turn waits for a person's answer; see /api/questions", "Paused")
        return calls

    def _usage(self, reply: Reply) -> JsonObject:
        """A client adds up its requests, and a reply counts its whole turn."""
        now, before = reply.usage, self._exchange.before.usage
        given, made = now.input_tokens - before.input_tokens, now.output_tokens - before.output_tokens
        return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


def _call(id: str, name: str, arguments: Json) -> JsonObject:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": encode(arguments).decode()}}


def _finish_reason(reply: Reply) -> str:
    if reply.status == "cancelled":
        raise HttpError(409, "the turn was cancelled", "Cancelled")
    return "tool_calls" if reply.status == "paused" else _FINISH_REASONS[reply.stop]


OPERATIONS = [
    Operation("GET", "/v1/models", models),
    Operation("GET", "/v1/models/{id}", model),
    Operation("POST", "/v1/chat/completions", completions),
]
