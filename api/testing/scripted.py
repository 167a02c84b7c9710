"""A model that says what it is told to, and is as strict about its prompts as a real provider."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.data import JsonObject, copy
from greenroom.protocol.errors import InvalidRequest, ModelError


@dataclass(frozen=True)
class Fault:
    """A step that goes wrong: wait `delay` seconds, then raise `error`. With neither, it stalls until cancelled."""

    error: BaseException | None = None
    delay: float | None = None


def call(name: str, /, **arguments: object) -> JsonObject:
    """A step that calls a tool. Put several in a list to call them at once."""
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


class ScriptedModel:
    """Answers each prompt with its next step, and records the prompts.

    A step is text, a reply dict, an exception to raise, a `Fault`, a function of the prompt that gives a step,
    or a list of steps to stream one after another. When the steps run out it answers with `then`, if that is given.

    With `by_prompt`, the step is chosen by the number of assistant messages in the prompt, not by the number of
    calls so far. One model then suits many agents, and a call that a crash cut off gets the same answer again.
    """

    def __init__(self, *steps: object, then: object = None, by_prompt: bool = False) -> None:
        self._steps = steps
        self._then = then
        self._by_prompt = by_prompt
        self.prompts: list[JsonObject] = []
        """Every prompt so far."""

    async def __call__(self, prompt: JsonObject) -> AsyncIterator[Any]:
        number = len(self.prompts)
        if self._by_prompt:
            number = sum(message["role"] == "assistant" for message in prompt["messages"])
        self.prompts.append(copy(prompt))
        check_prompt(prompt)
        step = self._steps[number] if number < len(self._steps) else self._then
        if step is None:
            raise ModelError(f"the scripted model has {len(self._steps)} steps, and was called {number + 1} times")
        steps = [step]
        while steps:
            step = steps.pop()
            if isinstance(step, list):
                steps += reversed(step)
            elif isinstance(step, BaseException):
                raise step
            elif isinstance(step, Fault):
                await _go_wrong(step)
            elif callable(step):
                step = step(prompt)
                steps.append(await step if inspect.isawaitable(step) else step)
            elif step is not None:
                yield step


async def _go_wrong(fault: Fault) -> None:
    if fault.delay is not None:
        await asyncio.sleep(fault.delay)
    elif fault.error is None:
        await asyncio.Event().wait()
    if fault.error is not None:
        raise fault.error


def check_prompt(prompt: JsonObject) -> None:
    """Raise `InvalidRequest` for a prompt that a real provider would refuse."""
    try:
        json.dumps(prompt, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"the prompt is not valid JSON text: {error}") from error
    if not prompt["messages"]:
        raise InvalidRequest("the prompt has no messages")
    seen: set[str] = set()
    unanswered: set[str] = set()
    for index, message in enumerate(prompt["messages"]):
        if problem := _problem(message, seen, unanswered):
            raise InvalidRequest(f"messages[{index}] {problem}")
    if unanswered:
        raise InvalidRequest(f"the tool call {min(unanswered)!r} has no result")


def _problem(message: JsonObject, seen: set[str], unanswered: set[str]) -> str | None:
    if message["role"] == "tool":
        if message["tool_call_id"] not in unanswered:
            return "answers no open tool call"
        unanswered.remove(message["tool_call_id"])
        return None
    if unanswered:
        return f"comes before the result of the tool call {min(unanswered)!r}"
    if message["role"] not in ("user", "assistant"):
        return f"has the role {message['role']!r}"
    for tool_call in message.get("tool_calls", ()):
        if tool_call["id"] in seen:
            return f"repeats the call id {tool_call['id']!r}"
        if not (is_identifier(tool_call["id"] or "") and is_identifier(tool_call["name"] or "")):
            return "has a call whose id or name is not allowed"
        if not isinstance(tool_call["arguments"], dict):
            return "has arguments that are not an object"
        seen.add(tool_call["id"])
        unanswered.add(tool_call["id"])
    return None if message["content"] or unanswered else "is empty"
