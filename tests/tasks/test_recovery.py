"""Tasks across crashes, restarts and processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import greenroom
from greenroom import SubAgent
from greenroom.actors.features.tasks.monitor import Monitor
from greenroom.actors.journal import erasure
from greenroom.testing import crash_everywhere
from support import PATIENCE, wait_until
from support.tasks import Gate, model, settled


def approve_all(agent):
    """Until no task is left. It gives their results."""

    def is_over():
        for question in agent.pending():
            agent.approve(question.id)
        return not agent.tasks()

    wait_until(is_over)
    return settled(agent)


@pytest.mark.parametrize("idempotent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_result_arrives_once_whichever_write_a_crash_hits(idempotent):
    ran, outcomes = [], set()

    @greenroom.tool(background=True, idempotent=idempotent)
    def export(call: greenroom.ToolContext) -> str:
        ran.append(call.call_id)
        call.state["n"] = call.state.get("n", 0) + 1
        return "exported"

    def scenario(rt):
        agent = rt.spawn("a", llm=model, tools=[export])
        agent.chat("call export", key="k", timeout=PATIENCE)
        results = settled(agent)
        wait_until(lambda: len(rt.agents()) == 1)
        return results, agent.state()

    expected = {True} if idempotent else {True, False}
    for _ in range(5):  # The agent's and the task's writes interleave, so one sweep can miss the call's intent.
        for crash in crash_everywhere(scenario):
            [result], state = crash.result
            if result == "exported":
                assert (len(set(ran) if idempotent else ran), state) == (1, {"n": 1}), crash
            else:
                assert "outcome is unknown" in result and len(ran) <= 1, crash
            outcomes.add(result == "exported")
            ran.clear()
        if outcomes == expected:
            break
    assert outcomes == expected


@pytest.mark.slow
def test_a_sub_agent_with_a_question_goes_on_whichever_write_a_crash_hits():
    paid = []

    @greenroom.tool(approval=True)
    def pay() -> str:
        paid.append(1)
        return "paid"

    def scenario(rt):
        agent = rt.spawn("a", llm=model, tools=[SubAgent({"tools": [pay]}, name="clerk", background=True)])
        agent.chat('call clerk {"task": "call pay"}', key="k", timeout=PATIENCE)
        results = approve_all(agent)
        wait_until(lambda: len(rt.agents()) == 1)
        return results, rt.pending()

    trials = 0
    for crash in crash_everywhere(scenario):
        [result], pending = crash.result
        assert paid == [1] if result == "heard paid" else "outcome is unknown" in result and len(paid) <= 1, crash
        assert not pending
        trials += 1
        paid.clear()
    assert trials > 20


@pytest.mark.slow
def test_a_cancel_holds_whichever_write_a_crash_hits(gate):
    async def waits(prompt):
        await gate.passed()

    def scenario(rt):
        agent = rt.spawn("a", llm=model, tools=[SubAgent({"llm": waits}, name="slow", background=True)])
        agent.chat('call slow {"task": "go"}', key="k", timeout=PATIENCE)
        for task in agent.tasks():
            agent.cancel_task(task.id)
        wait_until(lambda: len(rt.agents()) == 1)
        return settled(agent)

    assert {len(crash.result) for crash in crash_everywhere(scenario)} == {0}


def test_a_sub_agent_goes_on_after_a_restart_and_wakes_its_sleeping_agent(tmp_path, gate):
    asked, events = [], []

    async def research(prompt):
        asked.append(1)
        await gate.passed()
        return "found"

    def define(rt):
        return rt.define("k", llm=model, tools=[SubAgent({"llm": research}, name="research", background=True)])

    with greenroom.Runtime(tmp_path / "s.db") as rt:
        define(rt)("1").chat('call research {"task": "go"}')
        wait_until(lambda: asked)
    gate.set()
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        rt.subscribe(events.append)
        kind = define(rt)
        wait_until(lambda: any(event.type == "done" and event.agent == "k/1" for event in events))
        assert settled(kind("1")) == ["found"]


@pytest.mark.parametrize("has_code", [True, False])
def test_another_runtime_lists_and_cancels_a_task_and_never_runs_it_too(tmp_path, gate, has_code):
    calls = []

    @greenroom.tool(background=True, idempotent=True)
    def export(call: greenroom.ToolContext) -> None:
        calls.append(call)
        gate.wait(PATIENCE)

    with greenroom.Runtime(tmp_path / "s.db") as first, greenroom.Runtime(tmp_path / "s.db") as second:
        if has_code:
            second.define("k", llm=model, tools=[export])
        agent = first.define("k", llm=model, tools=[export])("1")
        agent.chat("call export")
        wait_until(lambda: calls)
        [task] = second.get("k/1").tasks()
        assert second.get("k/1").cancel_task(task.id)
        assert calls[0].cancelled.wait(5)
        assert (settled(agent), len(calls)) == ([], 1)


@pytest.mark.parametrize("has_namesake", [False, True])
def test_a_result_is_dropped_if_another_runtime_deletes_its_agent_at_the_last_moment(
    tmp_path, monkeypatch, gate, has_namesake
):
    deliver, stages = Monitor._deliver, []

    async def deliver_late(*arguments):
        stages.append("ended")
        await gate.passed()
        try:
            await deliver(*arguments)
        finally:
            stages.append("tried")

    @greenroom.tool(background=True)
    async def export() -> str:
        return "private"

    monkeypatch.setattr(Monitor, "_deliver", deliver_late)
    with greenroom.Runtime(tmp_path / "s.db") as first:
        agent = first.define("k", llm=model, tools=[export])("1")
        agent.chat("call export")
        wait_until(lambda: stages)
        with greenroom.Runtime(tmp_path / "s.db") as second:
            second.get("k/1").delete()
            if has_namesake:
                second.define("k", llm=model)("1").chat("hello")
        gate.set()
        wait_until(lambda: "tried" in stages)
        assert [each["content"] for each in agent.history()] == (["hello", "heard hello"] if has_namesake else [])


def test_a_slow_deletion_spares_the_tasks_of_a_new_agent_of_that_name(tmp_path, monkeypatch, gate):
    sweep, erased, go_on = erasure._sweep, [], Gate()

    async def sweep_slowly(store, name, *rest):
        erased.append(name)
        if len(erased) == 1:
            await go_on.passed()
        await sweep(store, name, *rest)

    @greenroom.tool(background=True)
    async def export() -> str:
        await gate.passed()
        return "exported"

    monkeypatch.setattr(erasure, "_sweep", sweep_slowly)
    path = tmp_path / "s.db"
    with greenroom.Runtime(path) as first, greenroom.Runtime(path) as second, ThreadPoolExecutor() as pool:
        agent = first.define("k", llm=model, tools=[export])("1")
        agent.chat("hello")
        deletion = pool.submit(second.get("k/1").delete)
        try:
            wait_until(lambda: erased)
            agent.chat("call export", timeout=PATIENCE)
        finally:
            go_on.set()
        deletion.result()
        gate.set()
        assert settled(agent) == ["exported"]
