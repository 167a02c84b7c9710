"""Listing an agent's questions, and answering them. Give these to the actor's `perform`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Answered, Stream, Waiter
from greenroom.actors.agent.replies import paused_reply, result_of
from greenroom.actors.journal import questions
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.erasure import is_tombstone
from greenroom.actors.journal.records import AGENTS
from greenroom.actors.sharing.notices import Decided
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.arguments import keep, validate
from greenroom.protocol.data import copy, encode
from greenroom.protocol.errors import AgentStopped, AlreadyDecided, Error, LimitExceeded, UsageError
from greenroom.protocol.events import Event
from greenroom.protocol.limits import MB, over
from greenroom.protocol.names import TASK
from greenroom.protocol.replies import Decision, Question, Reply
from greenroom.protocol.usage import Usage

T = TypeVar("T")


async def pending(actor: AgentAddress) -> list[Question]:
    return await _unless_erased(actor, questions.pending(actor.ports.store, actor.name, actor.ports.clock.now()))


async def decisions(actor: AgentAddress) -> list[tuple[Question, Decision]]:
    return await _unless_erased(actor, questions.settled(actor.ports.store, actor.name, actor.ports.clock.now()))


async def _unless_erased(actor: AgentAddress, reading: Awaitable[list[T]]) -> list[T]:
    """The rows under a tombstone are those of a deleted agent of the same name."""
    row, found = await asyncio.gather(actor.ports.store.get(AGENTS, actor.name.encode()), reading)
    return [] if is_tombstone(row) else found


def give(
    actor: AgentAddress,
    question_id: str,
    decision: Decision,
    waiter: Waiter,
    work: Callable[..., Awaitable[Reply]] | None = None,
) -> None:
    """Start `answer`, or other work in its place, and settle the waiter with its result. It works from any thread."""
    answered = actor.perform(work or answer, question_id, decision, waiter)
    answered.when_done(lambda _: waiter.settle(answered.error or answered.result()))


async def answer(actor: AgentAddress, question_id: str, decision: Decision, waiter: Waiter) -> Reply:
    """Record a decision, and wait for the turn's next reply."""
    store = actor.ports.store
    question, holding = await questions.look_up(store, actor.name, question_id, decision.timestamp)
    if holding is None:
        await _check(actor, question, decision)
        turn_id = (
            question.turn
            if question.asker == actor.name
            else await actor.read(partial(_waiting_turn, question), whole=False)
        )
        notice = Decided(actor.name, question_id, needs_runner=not actor.can_run)
        holding = await questions.decide(store, question, decision, actor.ports.channel.to_everyone(notice))
    if holding is not decision:
        by = f" by {holding.by}" if holding.by else ""
        raise AlreadyDecided(f"the question was already {holding.verdict}{by}")
    if actor.refusal is not None:
        raise actor.stopped_error()
    news = Answered(question_id, questions.due_key(0, actor.name, question_id) if store.durable else None)
    if turn_id is None:  # A background task asked, and it goes on with no turn to wait for.
        waiter.turn_id = question.turn
        if actor.can_run:
            actor.send(news)
        return Reply(question.turn, "", "done", decision.timestamp, Usage())
    return await next_reply(actor, turn_id, waiter, news)


async def next_reply(actor: AgentAddress, turn_id: str | None, waiter: Waiter, news: Answered | None = None) -> Reply:
    """The answer is stored. The waiter's stream gets the turn's events from here on."""
    waiter.turn_id = turn_id
    waiter.confirm()
    reply: Reply | None
    if actor.can_run:
        reply = await actor.watch(turn_id, news, None if waiter.stream is None else _KeptOpen(waiter.stream))
    else:
        reply = await _reply_so_far(actor, turn_id)
    if reply is None:
        raise AgentStopped(f"{actor} was deleted")
    return reply


class _KeptOpen:
    """A stream that its own waiter closes."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def put(self, event: Event) -> None:
        self._stream.put(event)

    async def room(self) -> None:
        await self._stream.room()

    def close(self, error: BaseException | None = None) -> None: ...


async def _check(actor: AgentAddress, question: Question, decision: Decision) -> None:
    """Refuse an answer that cannot be meant, while the question can still get another."""
    if over(len(encode([decision.value, decision.reason, decision.by])), actor.options.limits.message_mb, MB):
        raise LimitExceeded(f"the answer is over Limits.message_mb={actor.options.limits.message_mb}")
    if question.kind == "approval" and decision.verdict == "answered":
        raise UsageError("this question asks for approval, so answer it with approve() or deny()")
    if decision.verdict != "approved" or decision.value is None:
        return
    if question.kind != "approval":
        raise UsageError("this question is not about a tool call, so it takes no arguments; answer it with resume()")
    asker = actor if question.asker == actor.name else actor.ports.directory.running(question.asker)
    if isinstance(asker, AgentAddress) and (tool := asker.options.tools.own.by_name.get(question.payload["tool"])):
        try:
            seconds = tool.policy.timeout if tool.policy.has_timeout else asker.options.limits.tool_seconds
            validated = await validate(tool, copy(decision.value), actor.ports.threads.of(asker.name), seconds)
        except Invalid as error:
            raise UsageError(f"the arguments do not suit {tool.name!r}, so the question stays open. {error}") from None
        if tool.schema.may_block:
            history = await asker.read(lambda conversation: conversation.history, whole=False)
            keep(history, question.turn, question.id, tool, decision.value, validated)


def _waiting_turn(question: Question, conversation: Conversation) -> str | None:
    turn = conversation.turn
    if turn is None or (TASK in question.asker and question.id not in (turn.questions or ())):
        return None
    return turn.request.id


async def _reply_so_far(actor: AgentAddress, turn_id: str | None) -> Reply | None:
    """A process without the agent's code does not wait for one that has it."""
    asked = await pending(actor)

    def view(conversation: Conversation) -> Reply | Error | None:
        if turn_id in conversation.ended:
            return result_of(conversation.ended[turn_id])
        return paused_reply(conversation, asked, actor.ports.clock.now()) if conversation.turn else None

    result = await actor.read(view)
    if isinstance(result, Error):
        raise result
    return result
