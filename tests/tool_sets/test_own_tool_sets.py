"""A tool set is the application's code, so its faults cost only a turn."""

import asyncio

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call

TOOL = greenroom.tool(lambda: "done", name="work", approval=True)


class Faulty(greenroom.ToolSet):
    def __init__(self):
        self.faults, self.is_up = {}, True

    def _answer(self, method, value):
        if isinstance(value := self.faults.get(method, value), BaseException):
            raise value
        return value

    async def tools(self, turn):
        return self._answer("tools", [TOOL] * self.is_up)

    def instructions(self, turn):
        return self._answer("instructions", "")

    def is_down(self, turn):
        return self._answer("is_down", not self.is_up)

    async def wait_until_up(self, turn):
        self._answer("wait_until_up", None)


@pytest.mark.parametrize("kind", [KeyError, SystemExit, asyncio.CancelledError])
@pytest.mark.parametrize("method", ["tools", "instructions", "is_down", "wait_until_up"])
def test_a_method_that_raises_fails_only_its_turn(rt, method, kind):
    agent = rt.spawn("a", llm=ScriptedModel(then=call("work")), tools=[tools := Faulty()])
    for _ in range(7):
        tools.faults, tools.is_up = {}, True
        (question,) = agent.chat("Go").pending
        tools.faults, tools.is_up = {method: kind("secret")}, False
        with pytest.raises(greenroom.UsageError, match=f"Faulty raised {kind.__name__}$"):
            agent.approve(question.id)


def test_instructions_must_be_text(rt):
    agent = rt.spawn("a", tools=[tools := Faulty()])
    tools.faults["instructions"] = ["Be brief."]
    with pytest.raises(greenroom.UsageError, match="instructions is text"):
        agent.chat("Go")
