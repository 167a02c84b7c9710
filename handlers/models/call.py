"""The handler for `host.llm`."""

from __future__ import annotations

import asyncio
import re
from dataclasses import dataclass
from typing import Any

from greenroom.handlers.concurrency.calling import contained
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import wrap
from greenroom.handlers.models.backend import to_backend
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.models.prompt import assemble, lend
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import LimitExceeded, ModelError, ScriptError, describe
from greenroom.protocol.messages import Message, is_identifier


@dataclass(slots=True)
class ModelRequest:
    """One model call, as middleware sees it. Middleware may change `prompt` and `llm`."""

    prompt: JsonObject
    llm: Any
    effect: Effect


async def call_model(effect: Effect, payload: Any) -> Message:
    """Call the model on `messages[from:to]`. The reply is a message that the script may append."""
    turn, options = effect.turn, effect.options
    rounds = options.limits.rounds
    if rounds is not None and effect.ordinal > rounds * (1 + turn.follow_ups):
        raise LimitExceeded(f"the turn has made {effect.ordinal - 1} model calls, and reached Limits.rounds={rounds}")
    start, stop = _span(payload)
    tools = options.tools.fixed(turn) or await options.tools.gather(turn)
    prompt = assemble(effect, tools, start, stop)
    copies = None
    if options.llm.changes_prompts or options.middleware.model:
        prompt, copies = lend(prompt, turn.history, tools)
    draft = turn.drafts[effect.id] = Draft(effect.id, turn, options.limits.message_mb)
    try:
        reply = await generate(ModelRequest(prompt, options.llm, effect), draft)
    finally:
        if effect.active:
            del turn.drafts[effect.id]
    turn.history.lent = copies
    return _to_message(effect, reply)


async def generate(request: ModelRequest, draft: Draft) -> JsonObject:
    """Run a request through the middleware and the back end, and return the reply as `Draft.finish` gives it."""
    hooks = request.effect.options.middleware.model
    if not hooks:
        return await _attempt(request, draft)

    async def attempt(changed: ModelRequest) -> JsonObject:
        draft.restart("the model is being asked again")
        return await _attempt(changed, draft)

    # What middleware returns is checked like any model's reply, but its usage has been counted already.
    checked = Draft(draft.id, _NOBODY, None)
    checked.add(await wrap(hooks, attempt)(request))
    reply = checked.finish()
    if reply["content"] != draft.content:
        draft.restart("middleware replaced the reply")
        draft.add_text(reply["content"])
    return reply


async def _attempt(request: ModelRequest, draft: Draft) -> JsonObject:
    effect = request.effect
    try:
        await (request.llm if request.llm is effect.options.llm else to_backend(request.llm)).fill(
            request.prompt, draft, effect.turn.threads
        )
        return draft.finish()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if not effect.active:
            raise
        draft.bill()
        task = asyncio.current_task()
        if isinstance(error, ModelError | LimitExceeded) or (task and task.cancelling()):
            raise
        raise ModelError(f"the model raised {describe(contained(error))}") from error


class _Nobody:
    listening = False

    def emit(self, kind: object, *fields: object) -> None: ...

    async def pace(self) -> None: ...

    def spend(self, call: object) -> None: ...


_NOBODY = _Nobody()


def _span(payload: Any) -> tuple[int, int]:
    if type(payload) is dict:
        start, stop = payload.get("from", 0), payload.get("to")
        if type(start) is int and type(stop) is int and 0 <= start <= stop:
            return start, stop
    raise ScriptError(f"host.llm needs `from` to be a position in the conversation; got {payload!r:.80}")


def _to_message(effect: Effect, reply: JsonObject) -> Message:
    """Make the reply fit to be sent back to any provider, for as long as the conversation lasts."""
    turn = effect.turn
    body = {"role": "assistant", "content": reply["content"]}
    faults: dict[str, str] = {}
    calls: dict[str, JsonObject] = {}
    for index, call in enumerate(reply["tool_calls"]):
        given = call["id"]
        taken = not isinstance(given, str) or given in turn.history.calls or given in turn.calls or given in calls
        if taken or not is_identifier(given):
            call["id"] = f"call_{effect.id.replace('.', '_')}_{index}"
        if call["arguments"] is None:
            faults[call["id"]] = f"The arguments are not a complete JSON object: {call.pop('raw_arguments')!r:.200}"
            call["arguments"] = {}
        if not is_identifier(call["name"]):
            faults[call["id"]] = f"There is no tool named {call['name']!r:.100}."
            call["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", call["name"])[:64]
        calls[call["id"]] = call
    if calls:
        body["tool_calls"] = list(calls.values())
    if reply["thinking"]:
        body["thinking"] = reply["thinking"]
    if "native" in reply:
        body["native"] = reply["native"]
    marks: JsonObject = {"faults": faults} if faults else {}
    if reply["stop"] in ("length", "refusal"):
        marks["stop"] = reply["stop"]
    if effect.options.output and not calls and (correction := effect.options.output.review(effect, reply)):
        marks["correction"] = correction
    return Message(effect.id, turn.clock.now(), body, marks or None)
