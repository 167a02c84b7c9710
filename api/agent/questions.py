"""Answering an agent's questions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic

from greenroom.actors.agent import answers
from greenroom.actors.agent.messages import Waiter, Watch
from greenroom.actors.features.metered import count_usage
from greenroom.actors.features.runs import erase_after_answer
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.data import JsonObject, clean_text, to_plain
from greenroom.protocol.errors import UsageError
from greenroom.protocol.generics import OutputT
from greenroom.protocol.names import check_name
from greenroom.protocol.replies import Decision, Question, Reply, Verdict
from greenroom.turn import EventStream


class Answering(Handle, Generic[OutputT]):
    def approve_stream(
        self, id: str, *, arguments: JsonObject | None = None, by: str | None = None
    ) -> EventStream[OutputT]:
        """`approve`, with the rest of the turn's events as `chat_stream` gives them."""
        return self._stream_answer(id, "approved", _edited(arguments), None, by)

    def deny_stream(self, id: str, reason: str | None = None, *, by: str | None = None) -> EventStream[OutputT]:
        """`deny`, with the rest of the turn's events as `chat_stream` gives them."""
        return self._stream_answer(id, "denied", None, reason, by)

    def resume_stream(self, id: str, value: object, *, by: str | None = None) -> EventStream[OutputT]:
        """`resume`, with the rest of the turn's events as `chat_stream` gives them."""
        return self._stream_answer(id, "answered", value, None, by)

    def _stream_answer(
        self, id: str, verdict: Verdict, value: object, reason: str | None, by: str | None
    ) -> EventStream[OutputT]:
        waiter = self._new_waiter()
        stream: EventStream[OutputT] = EventStream(self._actor, Watch(None, waiter))
        self._answer(waiter, id, verdict, value, reason, by)
        return stream

    def _new_waiter(self) -> Waiter:
        waiter = Waiter(self._actor.new_outcome())
        erase_after_answer(self._actor, waiter)
        return waiter

    def _answer(
        self, waiter: Waiter, id: str, verdict: Verdict, value: object, reason: str | None, by: str | None
    ) -> None:
        actor = self._actor
        reason, by = (None if text is None else clean_text(str(text)) for text in (reason, by))
        decision = Decision(verdict, to_plain(value, "the answer"), reason, by, actor.ports.clock.now())
        answers.give(actor, check_name(id, "a question's id"), decision, waiter)


class AsyncQuestions(Answering[OutputT]):
    async def pending(self) -> list[Question]:
        """The agent's open questions, oldest first."""
        return await self._actor.perform(answers.pending)

    async def decisions(self) -> list[tuple[Question, Decision]]:
        """The agent's settled questions, each with how it was settled and by whom, in the order of the decisions."""
        return await self._actor.perform(answers.decisions)

    async def approve(self, id: str, *, arguments: JsonObject | None = None, by: str | None = None) -> Reply[OutputT]:
        """Let a tool call run, perhaps with other arguments, and return the turn's next reply."""
        return await self._await_answer(id, "approved", _edited(arguments), None, by)

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> Reply[OutputT]:
        """Refuse a question, and return the turn's next reply. The model is told the reason."""
        return await self._await_answer(id, "denied", None, reason, by)

    async def resume(self, id: str, value: object, *, by: str | None = None) -> Reply[OutputT]:
        """Answer a question that `interrupt` asked, and return the turn's next reply."""
        return await self._await_answer(id, "answered", value, None, by)

    async def _await_answer(
        self, id: str, verdict: Verdict, value: object, reason: str | None, by: str | None
    ) -> Reply[OutputT]:
        self._actor.check_wait()
        waiter = self._new_waiter()
        count_usage(self._actor, waiter)
        self._answer(waiter, id, verdict, value, reason, by)
        return await waiter.outcome


class QuestionCalls(Answering[OutputT]):
    pending = blocking(AsyncQuestions.pending)
    decisions = blocking(AsyncQuestions.decisions)

    if TYPE_CHECKING:  # `blocking` cannot carry the type of the output.

        def approve(self, id: str, *, arguments: JsonObject | None = None, by: str | None = None) -> Reply[OutputT]:
            """Let a tool call run, perhaps with other arguments, and return the turn's next reply."""

        def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> Reply[OutputT]:
            """Refuse a question, and return the turn's next reply. The model is told the reason."""

        def resume(self, id: str, value: object, *, by: str | None = None) -> Reply[OutputT]:
            """Answer a question that `interrupt` asked, and return the turn's next reply."""

    else:
        approve = blocking(AsyncQuestions.approve)
        deny = blocking(AsyncQuestions.deny)
        resume = blocking(AsyncQuestions.resume)


def _edited(arguments: object) -> object:
    if arguments is not None and not isinstance(arguments, dict):
        raise UsageError(f"arguments is a dict; got {type(arguments).__name__}")
    return arguments
