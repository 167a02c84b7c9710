import asyncio
import time

import pytest

import greenroom
from greenroom import CallBudget, Limits, SubAgent, ToolContext
from support import PATIENCE, wait_until
from support.tasks import model, results, settled


@pytest.fixture
def calls():
    return []


@pytest.fixture
def export(gate, calls):
    @greenroom.tool(background=True)
    def export(call: ToolContext, text: str = "exported") -> str:
        calls.append(call)
        gate.wait(PATIENCE)
        return text

    return export


@greenroom.tool(approval=True)
def pay() -> str:
    return "paid"


def test_the_conversation_is_free_and_the_result_comes_once_as_a_message(rt, gate, export, calls):
    agent = rt.spawn("a", llm=model, tools=[export], limits=Limits(tool_seconds=0.01))
    reply = agent.chat("call export", context={"user": 7})
    [task] = agent.tasks()
    assert task.name == "export" and f"{task.id} has begun" in reply.content
    assert agent.chat("hi").content == "heard hi"
    assert task.id in agent.chat("call list_tasks").content
    time.sleep(0.03)
    gate.set()
    assert settled(agent) == ["exported"]
    assert agent.history()[-1]["content"].endswith("\nexported")
    assert [(call.agent, call.context) for call in calls] == [("a", {"user": 7})]
    wait_until(lambda: [each.name for each in rt.agents()] == ["a"])


def test_a_result_joins_the_running_turn(rt, gate, export):
    async def waits():
        gate.set()
        while await agent.aio.tasks():
            await asyncio.sleep(0.002)

    agent = rt.spawn("a", llm=model, tools=[export, waits])
    agent.chat("call export")
    assert agent.chat("call waits").content.endswith("\nexported")


def test_a_result_leaves_an_open_question_open(rt, gate, export):
    agent = rt.spawn("a", llm=model, tools=[export, pay])
    agent.chat("call export")
    [question] = agent.chat("call pay").pending
    gate.set()
    wait_until(lambda: not agent.tasks())
    assert agent.pending() == [question]
    assert agent.approve(question.id).content.endswith("\nexported")
    assert [each["content"] for each in agent.history()][-3] == "paid"


def test_approval_comes_first_and_its_edit_holds(rt, gate, export, calls):
    agent = rt.spawn("a", llm=model, tools=[greenroom.tool(export, approval=True)])
    gate.set()
    agent.deny(agent.chat("call export").pending[0].id)
    [question] = agent.chat('call export {"text": "asked"}').pending
    assert not calls and not agent.tasks()
    agent.approve(question.id, arguments={"text": "edited"})
    assert settled(agent) == ["edited"]


def test_a_tasks_question_outlasts_other_turns(rt):
    @greenroom.tool(background=True)
    def ask() -> str:
        return greenroom.interrupt("Which?")

    agent = rt.spawn("a", llm=model, tools=[ask, pay])
    agent.chat("call ask")
    wait_until(agent.pending)
    [question] = agent.pending()
    agent.chat("call pay")
    assert agent.cancel()
    assert agent.chat("hi").content == "heard hi"
    assert agent.pending() == [question]
    began = time.monotonic()
    agent.resume(question.id, "this")
    assert settled(agent) == ["this"]
    assert time.monotonic() - began < 5


@pytest.mark.parametrize("by_model", [False, True])
def test_a_cancelled_task_is_told_and_sends_nothing(rt, gate, export, calls, by_model):
    agent = rt.spawn("a", llm=model, tools=[export])
    agent.chat("call export")
    wait_until(lambda: calls)
    [task] = agent.tasks()
    if by_model:
        assert "was cancelled" in agent.chat(f'call cancel_task {{"id": "{task.id}"}}').content
    else:
        assert not rt.spawn("other").cancel_task(task.id)
        assert agent.cancel_task(task.id)
    assert calls[0].cancelled.wait(PATIENCE)
    gate.set()
    assert settled(agent) == []
    assert not agent.cancel_task(task.id)


def test_cancelling_a_paused_task_withdraws_its_question(rt):
    agent = rt.spawn("a", llm=model, tools=[SubAgent({"tools": [pay]}, name="clerk", background=True)])
    agent.chat('call clerk {"task": "call pay"}')
    wait_until(agent.pending)
    assert agent.cancel_task(agent.tasks()[0].id)
    assert (agent.pending(), settled(agent), len(rt.agents())) == ([], [], 1)


def test_deleting_the_agent_ends_its_tasks(tmp_path, gate, export, calls):
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        kind = rt.define("k", llm=model, tools=[export])
        kind("1").chat('call export {"text": "a secret"}')
        wait_until(lambda: calls)
        kind("1").delete()
        assert calls[0].cancelled.wait(PATIENCE)
        gate.set()
        assert (rt.agents(), kind("1").tasks(), kind("1").history()) == ([], [], [])
    assert b"a secret" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_their_number_is_limited(rt, gate, export):
    agent = rt.spawn("a", llm=model, tools=[export], limits=Limits(tasks=2))
    assert "Limits.tasks" in agent.chat("call export|call export|call export").content
    gate.set()
    assert settled(agent) == ["exported"] * 2


def test_failures_and_timeouts_are_those_of_any_call(rt, export):
    @greenroom.tool(background=True)
    def breaks():
        raise ValueError("a secret")

    agent = rt.spawn("a", llm=model, tools=[greenroom.tool(export, timeout=0.02), breaks])
    agent.chat("call export|call breaks")
    late, broken = sorted(settled(agent))
    assert "outcome is unknown" in late and broken == "ValueError"


def test_progress_and_state_reach_the_agent(rt, gate):
    @greenroom.tool(background=True)
    async def count(call: ToolContext) -> None:
        call.state["n"] = call.state.get("n", 0) + 1
        await gate.passed()
        call.update("nearly")

    def mark(call: ToolContext) -> None:
        call.state["marked"] = True

    events = []
    agent = rt.spawn("a", llm=model, tools=[count, mark], subscribers=[events.append])
    for _ in range(2):
        gate.clear()
        agent.chat("call count")
        [task] = agent.tasks()
        agent.chat("call mark")
        gate.set()
        settled(agent)
    assert agent.state() == {"n": 2, "marked": True}
    wait_until(lambda: sum(event.type == "done" for event in events) == 6)
    update = [event for event in events if event.type == "tool_update"][-1]
    assert (update.agent, update.id, update.update) == ("a", task.call_id, "nearly")
    assert [event.seq for event in events] == sorted({event.seq for event in events})


def test_a_long_result_is_clipped_and_can_be_read_on(rt, gate, export):
    gate.set()
    agent = rt.spawn("a", llm=model, tools=[export], limits=Limits(tool_result_chars=1000))
    agent.chat(f'call export {{"text": "{"x" * 1000}end"}}')
    [preview] = settled(agent)
    call_id = preview.split('call_id="')[1].split('"')[0]
    assert agent.chat(f'call read_result {{"call_id": "{call_id}", "offset": 800}}').content.endswith("xend")


def test_a_sub_agent_spends_its_parents_budget_and_usage(rt, gate):
    async def loops(prompt):
        await gate.passed()
        return {"tool_calls": [{"name": "nothing"}], "usage": {"input_tokens": 10}}

    budget, helper = (
        CallBudget(tool_calls=4, per="conversation"),
        {"llm": loops, "tools": {"nothing": lambda: ran.append(1)}},
    )
    ran, limits = [], Limits(rounds=6, depth=1)
    tools = {"helper": SubAgent(helper, background=True), "nothing": lambda: ran.append(1)}
    agent = rt.spawn("a", llm=model, tools=tools, middleware=[budget], limits=limits)
    agent.chat('call helper {"task": "go"}')
    gate.set()
    assert "gave no answer" in settled(agent)[0]
    assert "CallBudget" in agent.chat("call nothing").content
    assert (len(ran), agent.usage().input_tokens) == (3, 60)


def test_where_no_later_turn_could_take_the_result_the_call_is_waited_for(rt, gate, export):
    gate.set()
    tools = [SubAgent({"tools": [export]}, name="child"), greenroom.CodeMode([export]), export]
    agent = rt.spawn("a", llm=model, tools=tools)
    assert agent.chat('call child {"task": "call export"}').content == "heard heard exported"
    assert "exported" in agent.chat('call run_js {"code": "await tools.export({})"}').content
    assert not results(agent)


def test_bad_settings_are_refused():
    for settings in ({"background": "yes"}, {"background": True, "ends_turn": True}):
        with pytest.raises(greenroom.UsageError, match="background"):
            greenroom.tool(**settings)


@pytest.mark.parametrize("where", ["search", "team", "shared"])
def test_a_call_runs_in_the_background_wherever_the_model_finds_it(rt, gate, export, where):
    worker = {"llm": lambda prompt: gate.wait(PATIENCE) and "exported"}
    if where == "search":
        options, message = {"tools": [greenroom.ToolSearch([export])]}, 'call call_tool {"name": "export"}'
    elif where == "team":
        team = greenroom.Supervisor({"llm": model}, {"w": SubAgent(worker, background=True)})
        options, message = {"team": team}, 'call delegate_to_w {"task": "go"}'
    else:
        shared = SubAgent(rt.spawn("w", **worker), shared=True, background=True)
        options, message = {"tools": [shared]}, 'call w {"task": "go"}'
    agent = rt.spawn("a", llm=model, **options)
    assert "has begun" in agent.chat(message).content
    gate.set()
    assert settled(agent) == ["exported"]


def test_a_tasks_question_expires(rt):
    @greenroom.tool(background=True)
    def ask() -> str:
        return greenroom.interrupt("Which?", expires=0.05)

    agent, began = rt.spawn("a", llm=model, tools=[ask]), time.monotonic()
    agent.chat("call ask")
    assert "expired" in settled(agent)[0]
    assert time.monotonic() - began < 5
