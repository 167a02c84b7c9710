"""Workers are shared out among agents, and made ready while a model thinks."""

import asyncio
import time

import pytest

import greenroom
from support import PATIENCE, wait_until
from support.sandbox import workers_of


async def writes_code(prompt):
    last = prompt["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return {"tool_calls": [{"name": "run_js", "arguments": {"code": code}} for code in last["content"].split("|")]}


def test_a_worker_starts_while_the_model_thinks_and_each_snippet_has_a_fresh_context(rt):
    before = set(workers_of())

    async def thinks(prompt):
        while not set(workers_of()) - before:
            await asyncio.sleep(0.01)
        return await writes_code(prompt)

    agent = rt.spawn("a", llm=thinks, tools=[greenroom.CodeMode(variables_kb=0)])
    for _ in range(3):
        assert agent.chat("Math.seen = (Math.seen ?? 0) + 1", timeout=PATIENCE).content == "1"


@pytest.mark.slow
def test_one_agents_spinning_code_leaves_workers_for_others(rt):
    limits = greenroom.Limits(script_seconds=60)
    kind, before = rt.define("k", llm=writes_code, tools=[greenroom.CodeMode()], limits=limits), set(workers_of())
    kind("hog").send("|".join(["for (;;) {}"] * 40))
    wait_until(lambda: len(set(workers_of()) - before) >= 6)
    time.sleep(1)
    assert kind("other").chat("1 + 1", timeout=20).content == "2"
