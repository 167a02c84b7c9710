"""A run waits for its tasks, and dependencies reach them."""

import asyncio
import time

import pytest

import greenroom
from greenroom import SubAgent, ToolContext
from greenroom.testing import crash_everywhere
from support import wait_until
from support.tasks import model, settled


@greenroom.tool(background=True)
async def slow(call: ToolContext, seconds: float = 0.02) -> str:
    await asyncio.sleep(seconds)
    return f"{call.deps} after {seconds}"


@greenroom.tool(approval=True)
def pay() -> str:
    return "paid"


@pytest.mark.parametrize("middleware", [[], [greenroom.Guard(input=lambda text, turn: time.sleep(0.02))]])
def test_a_run_ends_once_the_model_has_seen_every_result(rt, middleware):
    kind = rt.define("k", llm=model, tools=[slow], middleware=middleware)
    assert kind.run('call slow {"seconds": 0}|call slow {"seconds": 0.1}', deps="db").content.endswith("db after 0.1")
    assert rt.agents() == []


def test_a_run_pauses_for_its_tasks_question_and_counts_its_usage(rt):
    async def counted(prompt):
        reply = await model(prompt)
        return (reply if isinstance(reply, dict) else {"content": reply}) | {"usage": {"input_tokens": 5}}

    kind = rt.define("k", llm=model, tools=[SubAgent({"llm": counted, "tools": [pay]}, name="clerk", background=True)])
    [question] = kind.run('call clerk {"task": "call pay"}').pending
    reply = rt.get(question.agent).approve(question.id)
    assert (reply.content[-10:], reply.usage.input_tokens, rt.agents()) == ("heard paid", 10, [])


@pytest.mark.slow
def test_the_deps_function_is_called_again_for_a_task_after_a_crash():
    def scenario(rt):
        agent = rt.spawn("a", llm=model, tools=[greenroom.tool(slow, idempotent=True)], deps=lambda given: given["db"])
        agent.chat('call slow {"seconds": 0}', key="k", context={"db": "main"})
        return settled(agent)

    assert {tuple(crash.result) for crash in crash_everywhere(scenario)} == {("main after 0.0",)}


def test_a_task_whose_deps_object_is_gone_fails_and_says_so(tmp_path):
    tools = [greenroom.tool(slow, idempotent=True)]
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        rt.spawn("a", llm=model, tools=tools).chat('call slow {"seconds": 60}', deps="db")
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        [result] = settled(rt.spawn("a", llm=model, tools=tools))
        assert "RecoveryError" in result
        wait_until(lambda: len(rt.agents()) == 1)
