"""The search for a prompt that the provider takes. What it finds is kept only once the provider has answered it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace

from greenroom.handlers.effect import Effect
from greenroom.handlers.models.backend import CallableBackend
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.models.fitting import Fitter, PromptSpan, required_fitter
from greenroom.handlers.models.repair.causes import cause_of, is_refusal
from greenroom.handlers.models.repair.edits import Edits, edited_history, has_media, has_opaque_fields
from greenroom.handlers.models.request import Unheard, send
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError, describe
from greenroom.protocol.events import Repaired
from greenroom.protocol.log import INFO, log

_MOST_COMPACTIONS = 4
_MOST_PROBES = 24
_DECLINED = "the model declined to answer, because of an earlier message"
_LONG = 500 * BYTES_PER_TOKEN
"""A prompt shorter than this is not taken for an overflow, unless the provider says that it is one."""


@dataclass(frozen=True, slots=True)
class _Plan:
    """One way to make the prompt."""

    edits: Edits
    fitter: Fitter


_Plans = AsyncGenerator[_Plan, None]


class Repair:
    """The repair of one model call. The user's newest message is never changed: if it is at fault, the call fails."""

    def __init__(self, effect: Effect, tools: Tools, start: int, stop: int, draft: Draft) -> None:
        self._effect, self._tools, self._draft = effect, tools, draft
        self._history = history = effect.turn.history
        self._stop = min(stop, len(history.messages))
        self._refused = _Plan(
            Edits.of(effect), required_fitter(effect, PromptSpan(tools, edited_history(effect), start, stop))
        )
        self._probes = 0

    async def after_error(self, refusal: ModelError) -> JsonObject:
        """The reply to a repaired prompt. Raises the refusal if there is none."""
        plan, reason = self._refused, describe(refusal.refusal or refusal, kind=False)
        causes = {cause_of(refusal)}
        while True:
            async with aclosing(self._plans(plan, refusal.refusal or refusal)) as plans:
                async for plan in plans:
                    self._draft.restart(reason)
                    try:
                        reply = await send(self._effect, self._prompt(plan), self._tools, self._draft)
                    except ModelError as error:
                        if not is_refusal(error):
                            raise
                        if cause_of(error) not in causes:  # One fault is cured, and has uncovered another.
                            refusal = error
                            break
                    else:
                        self._keep(plan, reason)
                        return reply
                else:
                    raise refusal
            causes.add(cause_of(refusal))

    async def after_declined(self, reply: JsonObject) -> JsonObject:
        """A safety filter stops every reply while the prompt holds what it objects to, which may be long past."""
        async with aclosing(self._plans_after_declined(reply)) as plans:
            async for plan in plans:
                if answer := await self._probe(self._prompt(plan)):
                    self._draft.restart(_DECLINED)
                    self._draft.add({"thinking": answer["thinking"], "content": answer["content"]})
                    self._keep(plan, _DECLINED)
                    return answer
        return reply

    async def _plans_after_declined(self, reply: JsonObject) -> _Plans:
        plan = self._refused
        earlier: set[int] = set()
        for position in range(plan.fitter.first, self._stop):
            if self._history.messages[position].mark("stop") == "refusal":
                earlier.update(self._since_reply(plan, position), [position])
        if earlier := earlier.intersection(self._editable(plan)):
            yield self._without_reasoning(self._leaving_out(plan, earlier))
        # One refusal in the model's own words is an answer. A second, or one with no words, may be a filter's.
        may_be_filter = (earlier or not reply["content"]) and not isinstance(self._effect.options.llm, CallableBackend)
        if may_be_filter and await self._takes_question_alone(plan):
            async for changed in self._without_messages(plan):
                yield changed

    async def _plans(self, plan: _Plan, refusal: ModelError) -> _Plans:
        """What to try, in order. What loses least comes first."""
        cause, given = cause_of(refusal), plan
        if cause == "overflow":
            too_many_bytes = refusal.status == 413
            for changed in self._without_media(plan) if too_many_bytes else ():
                yield changed
            async for changed in self._shorter(plan, certain=True):
                yield (plan := changed)
            for changed in () if too_many_bytes else self._without_media(plan):
                yield changed
            return
        if cause in ("reasoning", "unknown") and (changed := self._without_reasoning(plan)) != plan:
            yield (plan := changed)
        for changed in self._without_media(plan):
            yield changed
        # A function's own refusal is its last word on the messages, unless it says that one was flagged.
        searches = refusal.status is not None or cause == "flagged"
        if searches:
            if not await self._takes_question_alone(plan):
                return
            yield given  # A passing fault must not cost the conversation a message.
        offsets = self._history.offsets
        if cause != "flagged" and offsets[self._stop] - offsets[plan.fitter.first] > _LONG:
            async for changed in self._shorter(plan, certain=False):
                yield changed
        if searches:
            async for changed in self._without_messages(plan):
                yield changed

    def _without_reasoning(self, plan: _Plan) -> _Plan:
        if not self._with_reasoning(plan.edits.reasoning, self._stop, plan):
            return plan
        return replace(plan, edits=replace(plan.edits, reasoning=self._stop))

    def _without_media(self, plan: _Plan) -> Iterator[_Plan]:
        """First without what came since the last reply, because the provider took the rest. Then without any."""
        messages, edits = self._history.messages, plan.edits
        every = {position for position in self._editable(plan) if has_media(messages[position].body)} - edits.media
        newest = every.intersection(self._since_reply(plan, self._stop))
        for positions in filter(None, (newest, every) if newest != every else (every,)):
            yield replace(plan, edits=replace(edits, media=edits.media | positions))

    async def _shorter(self, plan: _Plan, *, certain: bool) -> _Plans:
        history = plan.edits.apply(self._history)
        for _ in range(_MOST_COMPACTIONS):
            try:
                fitter = await plan.fitter.smaller(history, certain=certain)
            except ModelError as error:
                if certain or not (is_refusal(error) or type(error) is ModelError):
                    raise
                return  # What the summariser refuses may be a flagged message, which a later step finds.
            if fitter is None:
                return
            yield (plan := replace(plan, fitter=fitter))

    async def _without_messages(self, plan: _Plan) -> _Plans:
        """Without what came since the last reply, then without what a search finds, then without all that is older."""
        suspects = self._editable(plan)
        if newest := set(suspects).intersection(self._since_reply(plan, self._stop)):
            yield self._leaving_out(plan, newest)
        plan = self._without_reasoning(plan)  # A signature covers the messages before it.
        if await self._takes(plan, suspects):
            yield self._leaving_out(plan, await self._narrow(plan, suspects))
        elif (question := self._question()) and (fitter := plan.fitter.starting_at(question)):
            yield replace(self._leaving_out(plan, (each for each in suspects if each > question)), fitter=fitter)

    async def _narrow(self, plan: _Plan, suspects: list[int]) -> list[int]:
        """As few of the suspects as must be left out. Each round bisects for the last one at fault."""
        found: list[int] = []
        while suspects and self._probes < _MOST_PROBES:
            refused, taken = 0, len(suspects)
            while taken - refused > 1 and self._probes < _MOST_PROBES:
                middle = (refused + taken) // 2
                if await self._takes(plan, found + suspects[:middle]):
                    taken = middle
                else:
                    refused = middle
            *suspects, last = suspects[:taken]
            found.append(last)
            if not suspects or await self._takes(plan, found):
                return found
        return found + suspects

    async def _takes_question_alone(self, plan: _Plan) -> bool:
        """If it does not, the fault is in that message or in the settings, and no repair can help."""
        question, prompt = self._question(), self._prompt(plan)
        if question is None or len(prompt["messages"]) < 2:
            return False
        asked = self._history.messages[question].body
        if question < self._stop - 1:  # It has been answered, so it may be repaired like any other.
            asked = {"role": "user", "content": "Say OK."}
        return await self._probe(prompt | {"messages": [asked]}) is not None

    async def _takes(self, plan: _Plan, left_out: list[int]) -> bool:
        return await self._probe(self._prompt(self._leaving_out(plan, left_out))) is not None

    async def _probe(self, prompt: JsonObject) -> JsonObject | None:
        """The reply, which is counted but not streamed, or None if the prompt is refused."""
        effect = self._effect
        self._probes += 1
        draft = Draft(effect.id, Unheard(effect.turn.spend), effect.options.limits.message_mb)
        try:
            reply = await send(effect, prompt, self._tools, draft)
        except ModelError as error:
            if is_refusal(error):
                return None
            raise
        if reply["stop"] == "refusal":
            return None
        effect.turn.record_reply(effect, reply)
        return reply

    def _prompt(self, plan: _Plan) -> JsonObject:
        return plan.fitter.prompt(plan.edits.apply(self._history))

    def _leaving_out(self, plan: _Plan, positions: Iterable[int]) -> _Plan:
        return replace(plan, edits=replace(plan.edits, left_out=plan.edits.left_out.union(positions)))

    def _editable(self, plan: _Plan) -> list[int]:
        """The positions of the messages that the prompt still holds, but for a user's message that ends it."""
        offsets, left_out = self._history.offsets, plan.edits.left_out
        stop = self._stop - 1 if self._question() == self._stop - 1 else self._stop
        return [at for at in range(plan.fitter.first, stop) if offsets[at + 1] > offsets[at] and at not in left_out]

    def _question(self) -> int | None:
        """The position of the user's newest message. A task's result has that role, but is repaired as a tool's is."""
        messages = self._history.messages
        users = (at for at in reversed(range(self._stop)) if messages[at].body["role"] == "user")
        return next((at for at in users if not messages[at].mark("from_runtime")), None)

    def _since_reply(self, plan: _Plan, stop: int) -> range:
        """The positions between the model's last reply before `stop`, and `stop`."""
        start = stop
        while start > plan.fitter.first and self._history.messages[start - 1].body["role"] != "assistant":
            start -= 1
        return range(start, stop)

    def _with_reasoning(self, start: int, stop: int, plan: _Plan) -> list[int]:
        messages = self._history.messages
        return [at for at in range(max(start, plan.fitter.first), stop) if has_opaque_fields(messages[at].body)]

    def _keep(self, plan: _Plan, reason: str) -> None:
        old, new, turn = self._refused, plan.edits, self._effect.turn
        changes = {
            "drop_reasoning": self._with_reasoning(old.edits.reasoning, new.reasoning, plan),
            "replace_media": sorted(new.media - old.edits.media),
            "leave_out": sorted(new.left_out - old.edits.left_out),
        }
        changes = {action: positions for action, positions in changes.items() if positions}
        if new != old.edits:
            new.store(self._effect)
        if plan.fitter is not old.fitter:
            plan.fitter.keep()
            changes["compact"] = list(range(old.fitter.first, plan.fitter.first))
        for action, positions in changes.items():
            log(INFO, "prompt repaired", agent=turn.agent, action=action, reason=reason)
            turn.emit(Repaired, action, positions, reason)
