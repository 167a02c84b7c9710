"""Assembling a prompt from the messages that a script names."""

from __future__ import annotations

from greenroom.handlers.effect import Effect
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.history import History, Lent
from greenroom.protocol.data import Json, JsonObject, copy, decode, encode


def assemble(effect: Effect, tools: Tools, history: History, start: int, stop: int, borrow: bool = False) -> JsonObject:
    """A prompt that shares its messages and tools with the agent, so nothing may change it."""
    system = effect.options.system
    if history.system or tools.instructions:
        system = "\n\n".join(filter(None, (system, *history.system, tools.instructions)))
    prompt = {"system": system, "messages": history.bodies(start, stop, borrow), "tools": tools.offered}
    if tools.hosted:
        prompt["hosted_tools"] = tools.hosted
    if output := effect.options.output:
        output.request(prompt, effect.options.llm.takes_root(output.json))
    return prompt


def lend(prompt: JsonObject, history: History, tools: Tools) -> tuple[JsonObject, Lent]:
    """A copy that is safe to give to a user's code, and what to put back in `history.lent` afterwards.

    Checking that the last call's copies are untouched is several times cheaper than making new ones.
    """
    messages = prompt["messages"]
    (copies, specs), history.lent = history.lent or ([], []), None
    kept = len(copies)
    copies += messages[kept:]  # These compare equal at once, which spares a slice of all the rest.
    if copies != messages:
        copies, kept = messages[:], 0
    copies[kept:] = map(_copy, messages[kept:])
    if specs != tools.offered:
        specs = decode(tools.offered_json)
    lent = {"system": prompt["system"], "messages": copies[:], "tools": specs[:]}
    if len(prompt) > len(lent):
        lent |= decode(encode({name: value for name, value in prompt.items() if name not in lent}))
    return lent, (copies, specs)


def _copy(message: JsonObject) -> Json:
    if type(message["content"]) is not str:
        return copy(message)  # This shares an image's data.
    return decode(encode(message)) if "tool_calls" in message or "native" in message else message.copy()
