"""The handler for `host.llm`."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from greenroom.handlers.concurrency.calling import contained
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import wrap
from greenroom.handlers.models.backend import to_backend
from greenroom.handlers.models.draft import Audience, Draft
from greenroom.handlers.models.prompt import assemble, lend, may_need_compaction
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.messages import Message, is_identifier
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ContextOverflow, LimitExceeded, ModelError, ScriptError, describe
from greenroom.protocol.usage import ModelCall

if TYPE_CHECKING:
    from greenroom.handlers.features.compaction import Fitter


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


async def call_model(effect: Effect, payload: Any) -> Message:
    """Call the model on `messages[from:to]`. The reply is a message that the script may append."""
    turn, options = effect.turn, effect.options
    _check_rounds(effect)
    start, stop = _span(payload)
    tools = options.tools.fixed(turn) or await options.tools.gather(turn)
    if may_need_compaction(effect):
        prompt = await _fitter()(effect, tools, start, stop).prompt()
    else:
        prompt = assemble(effect, tools, start, stop, options.llm.changes_prompts)  # If so, `lend` copies it at once.
    draft = turn.drafts[effect.id] = Draft(effect.id, turn, options.limits.message_mb)
    try:
        try:
            reply = await _send(effect, prompt, tools, draft)
        except ContextOverflow as overflow:
            draft.restart(str(overflow))
            if not (smaller := await _fitter()(effect, tools, start, stop).smaller_than(prompt)):
                raise
            reply = await _send(effect, smaller, tools, draft)
    finally:
        if effect.active:
            del turn.drafts[effect.id]
    return _to_message(effect, reply)


async def compact(effect: Effect, _payload: object) -> Message | None:
    """The handler for the script function `compact`. The summary is the turn's reply, and is not appended."""
    turn = effect.turn
    _check_rounds(effect)
    tools = effect.options.tools.fixed(turn) or await effect.options.tools.gather(turn)
    summary = await _fitter()(effect, tools, 0, len(turn.history.messages)).compact_now()
    return Message(effect.id, turn.clock.now(), {"role": "assistant", "content": summary}) if summary else None


def _check_rounds(effect: Effect) -> None:
    rounds = effect.options.limits.rounds
    if rounds is not None and effect.ordinal > rounds and effect.ordinal > rounds * (1 + effect.turn.follow_ups):
        raise LimitExceeded(f"the turn has made {effect.ordinal - 1} model calls, and reached Limits.rounds={rounds}")


@cache
def _fitter() -> type[Fitter]:
    from greenroom.handlers.features.compaction import Fitter

    return Fitter


async def _send(effect: Effect, prompt: JsonObject, tools: Tools, draft: Draft) -> JsonObject:
    llm, hooks, history, copies = effect.options.llm, effect.options.middleware.model, effect.turn.history, None
    if hooks or llm.changes_prompts:
        prompt, copies = lend(prompt, history, tools)
    if hooks:
        reply = await generate(ModelRequest(prompt, llm, effect), draft)
    else:
        reply = await _attempt(effect, llm, prompt, draft)
    history.lent = copies
    return reply


async def generate(request: ModelRequest, draft: Draft) -> JsonObject:
    """Run a request through the middleware and the back end, and return the reply as `Draft.finish` gives it."""
    hooks = request.effect.options.middleware.model
    if not hooks:
        return await _attempt(request.effect, request.llm, request.prompt, draft)

    async def attempt(changed: ModelRequest) -> JsonObject:
        draft.restart("the model is being asked again")
        audience = draft.audience
        draft.audience = _Metered(audience, request.usage)
        try:
            return await _attempt(changed.effect, changed.llm, changed.prompt, draft)
        finally:
            draft.audience = audience

    # What middleware returns is checked like any model's reply, but its usage has been counted already.
    checked = Draft(draft.id, Unheard(lambda call: None), None)
    checked.add(await wrap(hooks, attempt)(request))
    reply = checked.finish()
    if reply["content"] != draft.content:
        draft.restart("middleware replaced the reply")
        draft.add_text(reply["content"])
    return reply


async def _attempt(effect: Effect, llm: Any, prompt: JsonObject, draft: Draft) -> JsonObject:
    try:
        await (llm if llm is effect.options.llm else to_backend(llm)).fill(prompt, draft, effect.turn.threads)
        return draft.finish()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if not effect.active:
            raise
        draft.bill()
        task = asyncio.current_task()
        if isinstance(error, ModelError | LimitExceeded) or (task and task.cancelling()):
            raise
        raise ModelError(f"the model raised {describe(contained(error))}") from error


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

    def __init__(self, audience: Audience, usage: list[ModelCall]) -> None:
        self._audience, self._usage = audience, usage
        self.listening, self.emit, self.pace = audience.listening, audience.emit, audience.pace

    def spend(self, call: ModelCall) -> None:
        self._usage.append(call)
        self._audience.spend(call)


def _span(payload: Any) -> tuple[int, int]:
    if type(payload) is dict:
        start, stop = payload.get("from", 0), payload.get("to")
        if type(start) is int and type(stop) is int and 0 <= start <= stop:
            return start, stop
    raise ScriptError(f"host.llm needs `from` to be a position in the conversation; got {payload!r:.80}")


def _to_message(effect: Effect, reply: JsonObject) -> Message:
    """Make the reply fit to be sent back to any provider, for as long as the conversation lasts."""
    body = {"role": "assistant", "content": reply["content"]}
    marks: JsonObject = {}
    if calls := reply["tool_calls"]:
        body["tool_calls"] = calls
        if faults := _mend_calls(effect, calls):
            marks["faults"] = faults
    if reply["thinking"]:
        body["thinking"] = reply["thinking"]
    if "native" in reply:
        body["native"] = reply["native"]
    if citations := reply.get("citations"):
        marks["citations"] = citations
    if reply["stop"] in ("length", "refusal"):
        marks["stop"] = reply["stop"]
    if effect.options.output and not calls and (correction := effect.options.output.review(effect, reply)):
        marks["correction"] = correction
    return Message(effect.id, 0, body, marks or None)  # The journal gives it its time.


def _mend_calls(effect: Effect, calls: list[JsonObject]) -> dict[str, str]:
    """Give each call an unused id, a valid name and arguments. Returns why some cannot run, by id."""
    in_history, in_turn = effect.turn.history.calls, effect.turn.calls
    faults: dict[str, str] = {}
    ids: set[str] = set()
    for index, call in enumerate(calls):
        given = call["id"]
        if (
            not isinstance(given, str)
            or given in in_history
            or given in in_turn
            or given in ids
            or not is_identifier(given)
        ):
            call["id"] = f"call_{effect.id.replace('.', '_')}_{index}"
        if call["arguments"] is None:
            faults[call["id"]] = f"The arguments are not a complete JSON object: {call.pop('raw_arguments')!r:.200}"
            call["arguments"] = {}
        if not is_identifier(call["name"]):
            faults[call["id"]] = f"There is no tool named {call['name']!r:.100}."
            call["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", call["name"])[:64]
        ids.add(call["id"])
    return faults
