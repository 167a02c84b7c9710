"""A message that joins a running turn gets no more trust than one that starts a turn."""

import threading

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, said


@pytest.fixture
def gate():
    def gate():
        gate.entered.set()
        gate.release.wait(PATIENCE)
        return "through"

    gate.entered, gate.release = threading.Event(), threading.Event()
    return gate


class NoSecrets:
    def __init__(self):
        self.seen = []

    async def turn(self, turn, proceed):
        self.seen.append((turn.input, turn.joins))
        if "secret" in turn.input:
            raise greenroom.UsageError("not that")
        return await proceed(turn)


@pytest.mark.parametrize("how", ["steer", "follow_up"])
def test_turn_middleware_can_refuse_a_message_that_would_join(rt, gate, how):
    model = ScriptedModel(call("gate"), then="ok")
    agent = rt.spawn("a", llm=model, tools=[gate], middleware=[NoSecrets()])
    turn = agent.send("go")
    gate.entered.wait(PATIENCE)
    refused = getattr(agent, how)("the secret")
    agent.status()
    gate.release.set()
    assert turn.result().content == "ok"
    with pytest.raises(greenroom.UsageError, match="not that"):
        refused.result()
    assert "secret" not in str(model.prompts)


def test_turn_middleware_knows_that_a_message_joins(rt, gate):
    check = NoSecrets()
    agent = rt.spawn("a", llm=ScriptedModel(call("gate"), "ok"), tools=[gate], middleware=[check])
    turn = agent.send("go")
    gate.entered.wait(PATIENCE)
    steered = agent.steer("left")
    agent.history()
    gate.release.set()
    assert steered.result().content == turn.result().content == "ok"
    assert check.seen == [("go", False), ("left", True)]


def test_steering_on_behalf_of_another_user_gets_its_own_turn(rt, gate):
    def whoami(context: greenroom.ToolContext) -> str:
        return context.context["user"]

    model = ScriptedModel(call("gate"), "first", call("whoami"), "second")
    agent = rt.spawn("a", llm=model, tools=[gate, whoami])
    turn = agent.send("go", context={"user": "admin"})
    gate.entered.wait(PATIENCE)
    steered = agent.steer("who am I?", context={"user": "guest"})
    gate.release.set()
    assert (turn.result().content, steered.result().content) == ("first", "second")
    assert said(agent)[-2] == ("tool", "guest")
