import time

import pytest

import greenroom
from support import wait_until

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.slow]


def test_background_tasks_are_listed_cancelled_and_delivered(rt):
    def model(prompt):
        last = prompt["messages"][-1]
        if last["content"].isdecimal():
            return {"tool_calls": [{"name": "nap", "arguments": {"seconds": int(last["content"])}}]}
        return last["content"]

    @greenroom.tool(background=True)
    def nap(seconds: int) -> str:
        time.sleep(seconds)
        return greenroom.interrupt("Awake?")

    agent = rt.spawn("napper", llm=model, tools=[nap])
    agent.chat("20")
    [task] = agent.tasks()
    assert agent.cancel_task(task.id)
    agent.chat("0")
    [question] = wait_until(agent.pending)
    agent.resume(question.id, "rested")
    wait_until(lambda: agent.history()[-1]["content"].endswith("\nrested"))
    assert agent.tasks() == []
