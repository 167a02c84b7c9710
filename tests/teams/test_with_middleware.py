import asyncio

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import PATIENCE
from support.teams import Stall, boss_of, caller, parrot, relay


def test_a_parents_approval_rule_covers_its_childrens_tools(rt):
    sent = []
    worker = {"llm": relay("send"), "tools": {"send": lambda task: sent.append(task)}}
    boss = rt.spawn("boss", **boss_of(worker), middleware=[greenroom.ToolApproval(["send"])])
    (question,) = boss.chat("x").pending
    assert sent == []
    boss.approve(question.id)
    assert sent == ["x"]


def test_a_parents_budget_stops_a_runaway_child(rt):
    model = ScriptedModel(then=call("nothing"))
    boss = rt.spawn("boss", **boss_of({"llm": model}), middleware=[greenroom.CallBudget(model_calls=4)])
    with pytest.raises(greenroom.LimitExceeded):
        boss.chat("x")
    assert len(model.prompts) == 3


def test_members_budgets_are_counted_apart(rt):
    members = {
        "a": {"llm": caller(call("transfer_to_b")), "middleware": [greenroom.CallBudget(model_calls=1)]},
        "b": {"llm": parrot("b:"), "middleware": [greenroom.CallBudget(model_calls=1)]},
    }
    assert rt.spawn("desk", team=greenroom.Swarm(members)).chat("x").content == "b:x"


def test_middleware_that_gives_up_on_a_call_cancels_its_child_while_the_turn_goes_on(any_rt):
    stall = Stall()

    class GiveUp:
        async def tool(self, call, proceed):
            working = asyncio.ensure_future(proceed(call))
            await asyncio.to_thread(stall.began.wait, PATIENCE)
            working.cancel()
            await asyncio.wait([working])
            return f"cancelled: {stall.cancelled.is_set()}"

    reply = any_rt.spawn("boss", **boss_of(stall.options), middleware=[GiveUp()]).chat("go", timeout=PATIENCE)
    assert (reply.content, reply.usage.input_tokens) == ("cancelled: True", 3)
