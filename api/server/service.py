"""A runtime as one caller sees it. Every route reads and acts through here, so `Access` is enforced nowhere else."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from greenroom.actors.agent.address import AgentAddress
from greenroom.agent import Agent
from greenroom.agent.replay import regenerate_request
from greenroom.handlers.concurrency.calling import call
from greenroom.handlers.concurrency.threads import Threads
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.data import Json, JsonObject, encode
from greenroom.protocol.errors import AgentNotFound, AlreadyDecided, Error, QuestionNotFound, UsageError
from greenroom.protocol.events import Event
from greenroom.protocol.names import check_name, check_own_name, depth_of, is_run, kind_of, name_in_kind
from greenroom.protocol.replies import Question, Reply, Verdict
from greenroom.protocol.shares import Owner, count_as, owner_of
from greenroom.runtime import Runtime
from greenroom.server.access import Access, Grant, tenant_in
from greenroom.server.engine import Engine, named_agents
from greenroom.server.feed import Feed, FeedReader
from greenroom.server.web.errors import HttpError, Problem, explain
from greenroom.server.withholding import shown_event, shown_turn
from greenroom.turn import Turn

T = TypeVar("T")

_LARGE_BYTES = 64 * 1024
# Checks compute, so more threads would only take the interpreter from the loop more often.
_checkers = Threads.for_process(3, "greenroom-request")


class Service:
    """What all callers share. It must not be made before the application has chosen the runtime's loop."""

    def __init__(self, runtime: Runtime, replay_bytes: int, max_turns: int, pause_seconds: float) -> None:
        self.runtime = runtime
        self.feed = Feed(replay_bytes)
        self.engine = Engine(runtime, self.feed, pause_seconds)
        self.pause_seconds = pause_seconds
        self.max_turns = max_turns
        self._waits: set[asyncio.Future[Reply]] = set()

    def wait_for(self, reply: Awaitable[Reply]) -> asyncio.Future[Reply]:
        """A wait that goes on whether or not its client is still there."""
        waiting = asyncio.ensure_future(reply)
        self._waits.add(waiting)
        waiting.add_done_callback(self._forget)
        return waiting

    def _forget(self, waiting: asyncio.Future[Reply]) -> None:
        self._waits.discard(waiting)
        if not waiting.cancelled():
            waiting.exception()  # Otherwise asyncio would log each failure that no client waited for.


class Run(NamedTuple):
    """A turn that a caller may wait for."""

    outcome: Awaitable[Reply]
    """It can be awaited more than once."""
    reader: FeedReader
    """It misses none of the turn's events."""
    turn: str | None
    """The turn's id, or `None` for whichever the agent is running."""


class Answer(NamedTuple):
    """What a caller says to a question."""

    id: str
    verdict: Verdict
    value: Json = None
    """The answer, or an approval's edited arguments."""
    reason: str | None = None


class HttpCaller:
    def __init__(self, service: Service, access: Access, last_event_id: str | None) -> None:
        self.service = service
        self.access = access
        self.last_event_id = last_event_id
        self.body_bytes = 0
        self.has_run = False
        """Whether the request has started a turn, so that sending it again would repeat the turn's effects."""

    @property
    def identity(self) -> str:
        """What tells this caller's client from another's. Others may read it, so it names nobody."""
        return hashlib.sha256(encode([self.access.tenant, self.access.user])).hexdigest()[:32]

    async def checked(self, check: Callable[[], T]) -> T:
        """Do work that grows with the request's body. For a large one, that is not on the loop."""
        return check() if self.body_bytes < _LARGE_BYTES else await self.off_loop(check)

    async def off_loop(self, check: Callable[[], T]) -> T:
        result: T = await call(check, _checkers.of(Owner(agent=self.access.tenant or "")))
        return result

    def kinds(self) -> list[str]:
        return sorted(filter(self.access.allows_kind, self.service.runtime.kinds()))

    def models(self) -> list[str]:
        """What a one-off conversation can be made from."""
        return sorted({*self.kinds(), *filter(self.access.allows, named_agents(self.service.runtime))})

    def check(self, name: str) -> str:
        """Another's agent is reported as a missing one is, so that its name gives nothing away."""
        if not self.access.allows(check_name(name)):
            raise self._missing(name)
        return name

    async def existing(self, name: str) -> Agent:
        self.check(name)
        try:
            return await self.service.runtime.aio.get(name)
        except AgentNotFound:
            raise self._missing(name) from None

    async def granted(self, name: str, grant: Grant) -> Agent:
        """An agent, for something that needs a grant."""
        self.check(name)
        self._require(grant)
        return await self.existing(name)

    def _require(self, grant: Grant) -> None:
        if grant not in self.access.can:
            raise HttpError(403, f"this needs the grant {grant!r}, which the caller's Access lacks")

    def _missing(self, name: str) -> Error:
        """It depends only on the name and the caller's kinds, never on what exists."""
        kinds, (kind, _, key) = self.kinds(), name.partition("/")
        if name in kinds:
            return AgentNotFound(f"{name!r:.200} is a kind; {self.how_to_name(name)}")
        if key and kind in kinds and not (kind_of(name) or depth_of(name)):
            right = name_in_kind(kind, key)
            return UsageError(f"%, / and ~ are escaped in a key, so the name is {right!r}; a URL encodes that again")
        if kind in kinds and self.access.tenant is not None and not tenant_in(name):
            return AgentNotFound(f"there is no agent named {name!r:.200}; {self.how_to_name(kind)}")
        return AgentNotFound(f"there is no agent named {name!r:.200}")

    def how_to_name(self, kind: str) -> str:
        key = "KEY" if self.access.tenant is None else f"{self.access.tenant}:KEY"
        return f"name a conversation, such as {name_in_kind(kind, key)!r}"

    # Reading

    async def timeline(self, name: str) -> list[JsonObject]:
        return [shown_turn(self.access, turn.to_dict()) for turn in await (await self.existing(name)).aio.timeline()]

    def shown(self, event: Event) -> Event | None:
        return shown_event(self.access, event)

    def problem(self, error: Exception) -> Problem:
        """What the caller may know of a turn's error."""
        return explain(error, is_operator=self.access.everything)[1]

    # Starting turns. Each call returns once its request is stored.

    async def send(self, name: str, message: Content, key: str | None = None) -> Run:
        agent, reader = await self._to_run(name), self._reader(name, key)
        return await self._started(agent.send(message, key=key, context=self.access.context), reader)

    async def steer(self, name: str, message: Content, key: str | None = None) -> Run:
        agent, reader = await self._to_run(name), self._reader(name, key)
        return await self._started(await agent.aio.steer(message, key=key, context=self.access.context), reader)

    async def invoke(self, name: str, state: JsonObject, key: str | None) -> Run:
        self.check(name)
        self._require("invoke")
        agent, reader = await self._to_run(name), self._reader(name, key)
        turn = agent.invoke_stream(state, key=key, context=self.access.context)
        turn.close()  # The feed has its events.
        return await self._started(turn, reader)

    async def send_with_tools(self, name: str, message: Content, tools: list[JsonObject]) -> tuple[Agent, Run]:
        """`send`, with the specs of tools that this caller runs."""
        agent, reader = await self._to_run(name), self._reader(name)
        turn = self.service.engine.send(agent, message, self.access.context, self._offering(tools))
        return agent, await self._started(turn, reader)

    async def regenerate(self, name: str, at: str | None, key: str | None) -> Run:
        check_own_name(self.check(name))
        agent, context = await self.granted(name, "manage"), self.access.context
        self._check_room(owner_of(name))
        if context is None and not self.access.everything:
            context = {}  # Otherwise the turn would act with the context of whoever sent the message.
        request = await regenerate_request(agent._actor, at, key=key, context=context)
        if request.target.function != "chat":
            self._require("invoke")
        reader = self._reader(name, key)
        return await self._started(agent._send(Turn, request), reader)

    async def send_once(
        self, model: str, history: Callable[[], Sequence[JsonObject]], message: Content, tools: list[JsonObject]
    ) -> tuple[Agent, Run]:
        """The same in a conversation of its own, with the options of a kind or an agent."""
        is_kind, engine = self.check_model(model), self.service.engine
        messages = await self.checked(lambda: engine.to_messages(history()))
        self._check_room(self._owner(model, is_kind))
        actor, turn_id = engine.one_offs.start(self.identity, model, is_kind, messages)
        agent, reader = self._counted(actor, model, is_kind), self._reader(actor.name)
        overrides = self._offering(tools) | ({"history": len(messages)} if messages else {})
        try:
            turn = engine.send(agent, message, self.access.context, overrides, turn_id)
        except Error:
            await engine.one_offs.erase(agent.name)
            raise
        return agent, await self._started(turn, reader)

    async def one_off(self, model: str, turn: str | None) -> Agent | None:
        """The run that has this turn, if this caller started it and it is still there."""
        is_kind = self.check_model(model)
        actor = await self.service.engine.one_offs.find(self.identity, model, is_kind, turn) if turn else None
        return None if actor is None else self._counted(actor, model, is_kind)

    def check_model(self, model: str) -> bool:
        """Check what a one-off is made from, and say whether that is a kind."""
        if not (is_kind := model in self.kinds()):
            check_own_name(self.check(model))
        return is_kind

    def _owner(self, model: str, is_kind: bool) -> Owner:
        return Owner(model if is_kind else owner_of(model).kind, self.access.tenant or "")

    def _counted(self, actor: AgentAddress, model: str, is_kind: bool) -> Agent:
        count_as(actor.name, self._owner(model, is_kind)._replace(agent=actor.name), actor)
        return Agent(actor)

    def _offering(self, tools: list[JsonObject]) -> JsonObject:
        return {"client": {"id": self.identity, "tools": tools, "seconds": self.service.pause_seconds}} if tools else {}

    async def _to_run(self, name: str) -> Agent:
        """A stored conversation, which may be a kind's new one."""
        check_own_name(self.check(name))
        self._check_room(owner_of(name))
        kind = None if is_run(name) else self.service.runtime.kinds().get(kind_of(name))
        return kind(unquote(name.partition("/")[2])) if kind else await self.existing(name)

    def _reader(self, name: str, key: str | None = None) -> FeedReader:
        """From now on or, since a key may name the running turn, from the start of that."""
        feed = self.service.feed
        return feed.reader(name, feed.id_of(feed.count) if key is None else None)

    async def _started(self, turn: Turn, reader: FeedReader) -> Run:
        await turn.accepted
        self.has_run = True
        return Run(turn, reader, turn.id)

    def _check_room(self, owner: Owner) -> None:
        if not self.service.engine.has_room(owner, most := self.service.max_turns):
            raise HttpError(429, f"too many agents are working for this one's share of the server's max_turns={most}")

    # Answering

    def runs_tool_of(self, question: Question) -> bool:
        """Whether the question is a call of a tool that this caller offered. Only the runtime sets a kind."""
        return question.kind == "client_tool" and question.payload["client"] == self.identity

    def may_settle(self, question: Question) -> bool:
        return self.runs_tool_of(question) or _grant_for(question) in self.access.can

    async def answer(self, name: str, answers: Sequence[Answer]) -> Run:
        return await self.settle(await self.existing(name), answers)

    async def settle(self, agent: Agent, answers: Sequence[Answer]) -> Run:
        """Settle questions, in order. The grants for all are checked before any is acted on."""
        await self._check_grants(agent, answers)
        reader = self.service.feed.reader(agent.name)
        return Run(self.service.wait_for(self._give_all(agent, answers)), reader, None)

    async def decide(self, name: str, answer: Answer) -> Run:
        """Settle one question, and return once the decision is stored."""
        agent = await self.existing(name)
        await self._check_grants(agent, [answer])
        reader = self.service.feed.reader(name)
        turn = await self._give(agent, answer)
        return Run(turn, reader, turn.id)

    async def _check_grants(self, agent: Agent, answers: Sequence[Answer]) -> None:
        asked = {question.id: question for question in await agent.aio.pending()}
        for answer in answers:
            question = asked.get(answer.id) or await _settled(agent, answer.id)
            if not self.runs_tool_of(question):
                self._require(_grant_for(question))
            if answer.verdict == "approved" and answer.value is not None:
                self._require("edit")

    async def _give_all(self, agent: Agent, answers: Sequence[Answer]) -> Reply:
        """Without a wait between them, or the turn would pause and resume once for each."""
        return await [await self._give(agent, answer) for answer in answers][-1]

    async def _give(self, agent: Agent, answer: Answer) -> Turn:
        by = self.access.user
        if answer.verdict == "approved":
            turn = agent.approve_stream(answer.id, arguments=answer.value, by=by)
        elif answer.verdict == "denied":
            turn = agent.deny_stream(answer.id, answer.reason, by=by)
        else:
            turn = agent.resume_stream(answer.id, answer.value, by=by)
        turn.close()  # The feed has its events.
        try:
            await turn.accepted
        except AlreadyDecided:
            if "inspect" in self.access.can:
                raise
            raise AlreadyDecided("the question was already settled") from None
        self.has_run = True  # Any error from here on is the turn's, and its text may be the application's.
        return turn


def _grant_for(question: Question) -> Grant:
    return "approve" if question.kind == "approval" else "answer"


async def _settled(agent: Agent, question_id: str) -> Question:
    for question, _ in await agent.aio.decisions():
        if question.id == question_id:
            return question
    raise QuestionNotFound(f"{agent.name!r:.200} has no question {question_id!r:.80}")
