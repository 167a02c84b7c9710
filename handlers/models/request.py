"""Sending one prompt through the middleware to a back end."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import wrap
from greenroom.handlers.models.backend import CallableBackend, to_backend
from greenroom.handlers.models.draft import Draft, Recipient
from greenroom.handlers.models.echo import echo_refusal
from greenroom.handlers.models.prompt import lend
from greenroom.handlers.models.repair.counts import check_count
from greenroom.handlers.playback import REWRITTEN, note_failure
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.data import JsonObject, copy
from greenroom.protocol.errors import LimitExceeded, ModelError, describe, unquoted
from greenroom.protocol.usage import ModelCall


@dataclass(slots=True)
class ModelRequest:
    """One model call, as middleware sees it. Middleware may change `prompt` and `llm`."""

    prompt: JsonObject
    llm: Any
    effect: Effect
    summarising: bool = False
    """Whether compaction makes the call, and not the conversation."""
    usage: list[ModelCall] = field(default_factory=list)
    """What its attempts have used so far, failed ones included."""


async def send(effect: Effect, prompt: JsonObject, tools: Tools, draft: Draft) -> JsonObject:
    """The agent's own model's reply to a prompt that shares its messages with the history."""
    turn, llm, copies = effect.turn, effect.options.llm, None
    if effect.options.middleware.model:
        prompt, copies = lend(prompt, turn.history, tools)
        reply = await _through_middleware(ModelRequest(prompt, llm, effect), draft)
    else:
        turn.record_prompt(effect, llm, prompt, tools.offered_json if prompt["tools"] is tools.offered else None)
        if llm.changes_prompts:
            prompt, copies = lend(prompt, turn.history, tools)
        reply = await _attempt(effect, llm, prompt, draft)
    if len(turn.history.messages) > 1 or reply["tool_calls"]:  # Many agents are asked only once.
        turn.history.lent = copies
    if reply["stop"] == "refusal":  # The model may be asked again.
        turn.record_reply(effect, reply)
    return reply


async def generate(request: ModelRequest, draft: Draft) -> JsonObject:
    """Run a request through the middleware and the back end, and return the reply as `Draft.finish` gives it."""
    effect = request.effect
    if effect.options.middleware.model:
        reply = await _through_middleware(request, draft)
    else:
        effect.turn.record_prompt(effect, request.llm, request.prompt)
        reply = await _attempt(effect, request.llm, request.prompt, draft)
    effect.turn.record_reply(effect, reply | {"summary": True} if request.summarising else reply)
    return reply


async def _through_middleware(request: ModelRequest, draft: Draft) -> JsonObject:
    effect, is_sent, said = request.effect, False, None
    arriving = draft
    if effect.options.middleware.holds_replies:
        arriving = Draft(draft.id, Unheard(draft.audience.spend), effect.options.limits.message_mb)

    async def attempt(changed: ModelRequest) -> JsonObject:
        nonlocal is_sent, said
        is_sent, said = True, None
        effect.turn.record_prompt(effect, changed.llm, changed.prompt)
        arriving.restart("the model is being asked again")
        audience = arriving.audience
        arriving.audience = _Metered(audience, request.usage)
        try:
            reply = await _attempt(changed.effect, changed.llm, changed.prompt, arriving)
            said = reply["content"], copy(reply["tool_calls"])
            return reply
        finally:
            arriving.audience = audience

    # What middleware returns is checked like any model's reply, but its usage has been counted already.
    checked = Draft(draft.id, Unheard(lambda call: None), None)
    try:
        checked.add(await wrap(effect.options.middleware.model, attempt)(request))
    finally:
        if not is_sent:
            effect.turn.record_prompt(effect, None, None)
    reply = checked.finish()
    if said is not None and said != (reply["content"], reply["tool_calls"]):
        effect.note(REWRITTEN, True)
    if arriving is not draft or reply["content"] != draft.content:
        draft.restart("middleware replaced the reply")
        draft.add_thinking("" if arriving is draft else reply["thinking"])
        draft.add_text(reply["content"])
    return reply


async def _attempt(effect: Effect, llm: Any, prompt: JsonObject, draft: Draft) -> JsonObject:
    if llm is None or getattr(llm, "is_echo", False):
        turn = effect.turn
        await turn.load_history()
        if turn.durable and (refusal := echo_refusal(turn.agent, turn.history, turn.options.program)):
            raise refusal
    try:
        backend = llm if llm is effect.options.llm else to_backend(llm)
        await backend.fill(prompt, draft, effect)
        if draft.usage and not isinstance(backend, CallableBackend):  # A function may send less than it is given.
            await check_count(effect.turn, backend, prompt, draft.usage.get("input_tokens", 0))
        if draft.failures:
            _note_failures(effect, draft)
        return draft.finish()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if not effect.active:
            raise
        draft.bill()
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        # A failure that is retried is stored too, so of the application's own exception it keeps only the type.
        kept = (
            error
            if isinstance(error, ModelError | LimitExceeded)
            else ModelError(f"the model raised {type(error).__name__}")
        )
        draft.failures += (unquoted(describe(kept), kept),)
        _note_failures(effect, draft)
        effect.turn.record_reply(effect, kept)
        if kept is error:
            raise
        raise ModelError(f"the model raised {describe(error)}") from error


def _note_failures(effect: Effect, draft: Draft) -> None:
    failures, draft.failures = draft.failures, ()
    for failure in failures:
        note_failure(effect, failure)


class Unheard:
    """The audience of a reply that subscribers do not see. Its usage goes to `spend`."""

    listening = False

    def __init__(self, spend: Callable[[ModelCall], object]) -> None:
        self._spend = spend

    def emit(self, kind: object, *fields: object) -> None: ...

    async def pace(self) -> None:
        await asyncio.sleep(0)

    def spend(self, call: ModelCall) -> None:
        self._spend(call)


class _Metered:
    """An audience that also keeps a list of what is spent through it."""

    def __init__(self, audience: Recipient, usage: list[ModelCall]) -> None:
        self._audience, self._usage = audience, usage
        self.listening, self.emit, self.pace = audience.listening, audience.emit, audience.pace

    def spend(self, call: ModelCall) -> None:
        self._usage.append(call)
        self._audience.spend(call)
