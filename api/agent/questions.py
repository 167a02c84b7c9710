"""Answering an agent's questions."""

from __future__ import annotations

from greenroom.actors.agent import answers
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.data import JsonObject, clean_text, to_plain
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name
from greenroom.protocol.replies import Decision, Question, Reply, Verdict


class AsyncQuestions(Handle):
    async def pending(self) -> list[Question]:
        """The agent's open questions, oldest first."""
        return await self._actor.perform(answers.pending)

    async def decisions(self) -> list[tuple[Question, Decision]]:
        """The agent's settled questions, each with how it was settled and by whom, in the order of the decisions."""
        return await self._actor.perform(answers.decisions)

    async def approve(self, id: str, *, arguments: JsonObject | None = None, by: str | None = None) -> Reply:
        """Let a tool call run, perhaps with other arguments, and return the turn's next reply."""
        if arguments is not None and not isinstance(arguments, dict):
            raise UsageError(f"arguments is a dict; got {type(arguments).__name__}")
        return await self._decide(id, "approved", arguments, None, by)

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> Reply:
        """Refuse a question, and return the turn's next reply. The model is told the reason."""
        return await self._decide(id, "denied", None, reason, by)

    async def resume(self, id: str, value: object, *, by: str | None = None) -> Reply:
        """Answer a question that `interrupt` asked, and return the turn's next reply."""
        return await self._decide(id, "answered", value, None, by)

    async def _decide(self, id: str, verdict: Verdict, value: object, reason: str | None, by: str | None) -> Reply:
        actor = self._actor
        reason, by = (None if text is None else clean_text(str(text)) for text in (reason, by))
        decision = Decision(verdict, to_plain(value, "the answer"), reason, by, actor.ports.clock.now())
        with actor.guard():
            return await actor.perform(answers.answer, check_name(id, "a question's id"), decision)


class Questions(Handle):
    pending = blocking(AsyncQuestions.pending)
    decisions = blocking(AsyncQuestions.decisions)
    approve = blocking(AsyncQuestions.approve)
    deny = blocking(AsyncQuestions.deny)
    resume = blocking(AsyncQuestions.resume)
