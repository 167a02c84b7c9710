"""One request in a front end's protocol. It starts a turn, or brings what a paused one waits for."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from greenroom.actors.features.served.one_offs import turn_in
from greenroom.actors.features.served.pauses import OpenCall, Progress
from greenroom.agent import Agent
from greenroom.protocol.data import Json, encode, parse
from greenroom.protocol.errors import QuestionNotFound, UsageError
from greenroom.protocol.replies import Question, Reply
from greenroom.server.protocols.content import (
    FOR_DISPLAY,
    QUESTION_PREFIX,
    Said,
    earlier_messages,
    last_message,
    latest_results,
    to_result,
)
from greenroom.server.protocols.offers import Offer, to_specs
from greenroom.server.service import Answer, HttpCaller, Run
from greenroom.server.web.errors import HttpError

_GONE = "no turn waits for this: it has ended or expired, or has had its answer. Send a user's message to go on"


class Response(NamedTuple):
    """What a client says to a question, which it names by its id or as `reference` does."""

    question: str
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class Waiting(NamedTuple):
    question: Question
    call: OpenCall | None
    """The call of this agent's that asks it, if one does."""


class Pause(NamedTuple):
    """What a turn waits for."""

    calls: Sequence[tuple[OpenCall, Question]] = ()
    """Those that this client is to run."""
    questions: Sequence[Waiting] = ()
    """Those for a person."""


def reference(turn: str | None, question: Question) -> str:
    """An id for a question that also leads to its turn, as that is all a client knows of a one-off."""
    return f"{QUESTION_PREFIX}{turn}_{question.id}"


def as_identifier(call: OpenCall) -> str:
    """An id for a call that a client can also pass on to any provider."""
    return f"call_{call.id.replace('.', '_')}"


class FrontEndExchange:
    """`name` is a stored conversation with `remember`, and otherwise what a one-off takes its options from."""

    run: Run
    agent: Agent

    def __init__(self, caller: HttpCaller, name: str, remember: bool, *, shows_questions: bool = True) -> None:
        self.caller = caller
        self.name = name
        self.remember = remember
        self._shows_questions = shows_questions
        self.before = Progress()
        """How far the turn had come, if this request goes on with one."""
        self.answers: dict[str, Answer] = {}
        """What this request settles, by the id that the client used."""

    async def open(self, messages: Sequence[Said], offers: Sequence[Offer], responses: Sequence[Response] = ()) -> None:
        last = next((message for message in reversed(messages) if message.role not in FOR_DISPLAY), None)
        results = latest_results(messages)
        if responses or (results and last is not None and last.role in ("tool", "assistant")):
            await self._go_on(results, responses)
        else:
            await self._start(messages, offers)

    async def pause(self, reply: Reply) -> Pause:
        """What the turn that gave this reply waits for."""
        if reply.status != "paused":
            return Pause()
        if not (self.remember or self._can_settle(reply)):
            raise HttpError(409, self._why_not(), "Paused")
        progress = await self.caller.service.engine.progress(self.agent)
        asking = {id: call for call in progress.calls for id in call.questions}
        own = {each.id for each in reply.pending if self.caller.runs_tool_of(each) and each.id in asking}
        return Pause(
            [(asking[each.id], each) for each in reply.pending if each.id in own],
            [Waiting(each, asking.get(each.id)) for each in reply.pending if each.id not in own],
        )

    async def _start(self, messages: Sequence[Said], offers: Sequence[Offer]) -> None:
        caller = self.caller
        message = await caller.checked(partial(last_message, messages))
        tools = await to_specs(caller, offers)
        if self.remember:
            self.agent, run = await caller.send_with_tools(self.name, message, tools)
        else:
            self.agent, run = await caller.send_once(self.name, partial(earlier_messages, messages), message, tools)
        self._follow(run)

    async def _go_on(self, results: Sequence[Said], responses: Sequence[Response]) -> None:
        """Everything is checked before anything is acted on."""
        caller = self.caller
        if self.remember:
            agent: Agent | None = await caller.existing(self.name)
        else:
            ids = [*(each.question for each in responses), *(str(each.tool_call_id) for each in reversed(results))]
            agent = await caller.one_off(self.name, next(filter(None, map(turn_in, ids)), None))
        if agent is None:
            raise QuestionNotFound(_GONE)
        self.agent, self.before = agent, await caller.service.engine.progress(agent)
        asked = {question.id: question for question in await agent.aio.pending()}
        calls = {
            id: asked[noted]
            for call in self.before.calls
            for noted in call.questions
            if noted in asked and asked[noted].kind == "client_tool"
            for id in (call.id, call.place, as_identifier(call))
        }
        for response in responses:
            if (question := asked.pop(_question_in(response.question), None)) is None:
                raise QuestionNotFound(f"there is no open question {response.question!r:.80}")
            self.answers[response.question] = _answer(question, response)
        for result in results:  # The others are the agent's own, or were given before.
            id = str(result.tool_call_id)
            if id in calls and calls[id].id in asked:
                self.answers[id] = await caller.checked(partial(_result, asked.pop(calls[id].id), result))
            elif id.startswith(QUESTION_PREFIX) and (question := asked.pop(_question_in(id), None)):
                self.answers[id] = _answer(question, _to_response(result))
        if not self.answers:
            raise QuestionNotFound(_GONE)
        run = await caller.settle(agent, list(self.answers.values()))
        self._follow(run._replace(turn=self.before.turn))

    def _follow(self, run: Run) -> None:
        outcome = run.outcome if self.remember else self._keep_or_erase(run.outcome)
        self.run = run._replace(outcome=self.caller.service.wait_for(outcome))

    async def _keep_or_erase(self, outcome: Awaitable[Reply]) -> Reply:
        """Nobody else knows of a one-off, so it waits only for what this client can give."""
        reply, one_offs = await outcome, self.caller.service.engine.one_offs
        if reply.status == "paused" and self._can_settle(reply):
            one_offs.keep(self.agent.name)
        elif reply.status == "paused":
            await one_offs.erase(self.agent.name)
        return reply

    def _can_settle(self, reply: Reply) -> bool:
        caller = self.caller
        return all(
            caller.runs_tool_of(each) or (self._shows_questions and caller.may_settle(each)) for each in reply.pending
        )

    def _why_not(self) -> str:
        message = "the turn needs a person's answer, which this caller cannot give. To wait for one, set remember"
        return message + (f", and {self.caller.how_to_name(self.name)}" if self.name in self.caller.kinds() else "")


def _question_in(id: str) -> str:
    return id.rpartition("_")[2]


def _result(question: Question, result: Said) -> Answer:
    content = to_result(result.content)
    if result.is_error:
        return Answer(question.id, "denied", reason=content if content and isinstance(content, str) else "It failed.")
    return Answer(question.id, "answered", content if isinstance(content, str) else {"content_parts": content})


def _to_response(result: Said) -> Response:
    """The result of a call that stands for a question is its answer, as JSON or as plain text."""
    payload: Json = to_result(result.content)
    answer = _read_answer(payload) if isinstance(payload, str) else payload
    return Response(str(result.tool_call_id), "cancelled" if result.is_error else "resolved", answer)


def _read_answer(text: str) -> Json:
    """A version such as `1.10` or a code such as `12e4` is text, as a number would lose it."""
    try:
        value = parse(text)
    except ValueError:
        return text
    return text if type(value) is float and text.strip() not in (repr(value), encode(value).decode()) else value


def _answer(question: Question, response: Response) -> Answer:
    if response.status == "cancelled":
        return Answer(question.id, "denied")
    if question.kind != "approval":
        return Answer(question.id, "answered", response.payload)
    match response.payload:
        case {"approved": True} if isinstance(response.payload.get("editedArgs"), dict | None):
            return Answer(question.id, "approved", response.payload.get("editedArgs"))
        case {"approved": False} if isinstance(response.payload.get("reason"), str | None):
            return Answer(question.id, "denied", reason=response.payload.get("reason"))
    raise UsageError('the answer to an approval is {"approved": true} or {"approved": false}')
