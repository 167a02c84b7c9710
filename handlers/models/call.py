"""The handler for `host.llm`."""

from __future__ import annotations

import re
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.models.draft import Draft, Recipient
from greenroom.handlers.models.echo import ECHOED
from greenroom.handlers.models.final_answer import review
from greenroom.handlers.models.fitting import PromptSpan, fitter_for, required_fitter
from greenroom.handlers.models.output.partials import Partials
from greenroom.handlers.models.prompt import assemble
from greenroom.handlers.models.repair.causes import is_refusal
from greenroom.handlers.models.repair.edits import edited_history
from greenroom.handlers.models.repair.steps import Repair
from greenroom.handlers.models.request import send
from greenroom.protocol.conversation.messages import Message, is_identifier
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import LimitExceeded, ModelError, ScriptError

_CUT_OFF = "Your reply ran out of tokens before it was whole, so none of its calls count. Make fewer or shorter ones."


async def call_model(effect: Effect, payload: Any) -> Message:
    """Call the model on `messages[from:to]`. The reply is a message that the script may append."""
    turn, options = effect.turn, effect.options
    _check_rounds(effect)
    start, stop = _span(payload)
    tools = await options.tools.gather(turn)
    history = edited_history(effect)
    if fitter := fitter_for(effect, PromptSpan(tools, history, start, stop), False):
        await fitter.fit()
        prompt = fitter.prompt(history)
    else:  # For a model that changes prompts, `lend` copies the messages at once, so they can be borrowed.
        prompt = assemble(effect, tools, history, start, stop, options.llm.changes_prompts)
    audience: Recipient = Partials(turn, options.output) if options.output and turn.listening else turn
    draft = turn.drafts[effect.id] = Draft(effect.id, audience, options.limits.message_mb)
    try:
        try:
            reply = await send(effect, prompt, tools, draft)
        except ModelError as error:
            if not is_refusal(error):
                raise
            reply = await Repair(effect, tools, start, stop, draft).after_error(error)
        if reply["stop"] == "refusal":
            reply = await Repair(effect, tools, start, stop, draft).after_declined(reply)
    finally:
        if effect.active:
            del turn.drafts[effect.id]
    message = _to_message(effect, reply)
    if (options.output or options.check_answer) and "tool_calls" not in message.body:
        try:
            if correction := await review(effect, reply):
                message.marks = {**(message.marks or {}), "correction": correction}
        except ModelError:
            if reply["stop"] != "refusal":  # That has been recorded.
                turn.record_reply(effect, reply)
            raise
    return message


async def compact(effect: Effect, _payload: object) -> Message | None:
    """The handler for the script function `compact`. The summary is the turn's reply, and is not appended."""
    turn = effect.turn
    _check_rounds(effect)
    tools = await effect.options.tools.gather(turn)
    span = PromptSpan(tools, edited_history(effect), 0, len(turn.history.messages))
    summary = await required_fitter(effect, span).compact_now()
    return Message(effect.id, turn.clock.now(), {"role": "assistant", "content": summary}) if summary else None


def _check_rounds(effect: Effect) -> None:
    rounds = effect.options.limits.rounds
    if rounds is not None and effect.ordinal > rounds and effect.ordinal > rounds * (1 + effect.turn.follow_ups):
        raise LimitExceeded(f"the turn has made {effect.ordinal - 1} model calls, and reached Limits.rounds={rounds}")


def _span(payload: Any) -> tuple[int, int]:
    if type(payload) is dict:
        start, stop = payload.get("from", 0), payload.get("to")
        if type(start) is int and type(stop) is int and 0 <= start <= stop:
            return start, stop
    raise ScriptError(f"host.llm needs `from` to be a position in the conversation; got {payload!r:.80}")


def _to_message(effect: Effect, reply: JsonObject) -> Message:
    """Make the reply fit to be sent back to any provider, for as long as the conversation lasts."""
    body = {"role": "assistant", "content": reply["content"]}
    marks: JsonObject = {ECHOED: True} if effect.options.llm.is_echo else {}
    declined = reply["stop"] == "refusal"
    if calls := [] if declined else reply["tool_calls"]:
        body["tool_calls"] = calls
        faults = _mend_calls(effect, calls)
        if reply["stop"] == "length":
            faults = {call["id"]: _CUT_OFF for call in calls} | faults
        if faults:
            marks["faults"] = faults
    if reply["thinking"]:
        body["thinking"] = reply["thinking"]
    if "native" in reply and not declined:
        body["native"] = reply["native"]
    if citations := reply.get("citations"):
        marks["citations"] = citations
    if reply["stop"] in ("length", "refusal"):
        marks["stop"] = reply["stop"]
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
