import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import greenroom
from greenroom.testing import FakeClock, ScriptedModel, call
from support import PATIENCE, wait_until


@greenroom.tool(approval=True, expires=3600)
def pay(amount: int) -> str:
    """Send money."""
    return "paid"


@greenroom.tool(approval=True, name="pay")
def pay_in(amount: int, currency: str) -> str:
    """Send money."""
    return "paid"


def ask(*given):
    return greenroom.interrupt("Sure?")


def model(*steps):
    return ScriptedModel(*steps, "Done.", by_prompt=True)


def clerk(tool):
    return greenroom.SubAgent({"llm": model(call("pay", amount=1)), "tools": [tool]}, name="clerk")


def graph(name):
    inner, outer = greenroom.Graph(), greenroom.Graph()
    inner.add_node(name, lambda state: {"sure": ask()})
    inner.add_edge(greenroom.START, name)
    outer.add_node("review", inner)
    outer.add_edge(greenroom.START, "review")
    return outer


CODE = call("run_js", code="await tools.pay({amount: 1})")
CHANGES = {
    "the tool 'pay' is gone": ({"llm": model(call("pay", amount=1)), "tools": [pay]}, {"tools": []}),
    "the tool 'pay' has changed": (
        {"llm": model(CODE), "tools": [greenroom.CodeMode([pay])]},
        {"tools": [greenroom.CodeMode([pay_in])]},
    ),
    "in its sub-agent clerk, the tool 'pay' has": (
        {"llm": model(call("clerk", task="Pay")), "tools": [clerk(pay)]},
        {"tools": [clerk(pay_in)]},
    ),
    "the tool 'call_tool' is gone": (
        {"llm": model(call("call_tool", name="pay", arguments={"amount": 1})), "tools": [greenroom.ToolSearch([pay])]},
        {"tools": [pay]},
    ),
    "the tool 'clerk' is gone": ({"llm": model(call("clerk", task="Pay")), "tools": [clerk(pay)]}, {"tools": []}),
    "the node 'review/ask' is gone": ({"graph": graph("ask")}, {"graph": graph("query")}),
    "the handler 'ask' is gone": (
        {"script": "function chat() { return host.call('ask') }", "handlers": {"ask": ask}},
        {"handlers": {}},
    ),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_that_a_paused_turn_would_not_survive_is_found(tmp_path, reason):
    old, change = CHANGES[reason]
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert rt.define("bank", **old)("ann").chat("Go").status == "paused"
        assert rt.check() == []
    before = (tmp_path / "a.db").read_bytes()
    with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt:
        assert "no agent or kind" in rt.check()[0].reason
        rt.define("bank", **old | change)
        (found,) = rt.check()
    assert (found.agent, reason in found.reason) == ("bank/ann", True), found
    assert (tmp_path / "a.db").read_bytes() == before


def test_a_paused_call_of_a_background_sub_agent_is_checked(tmp_path):
    def define(rt, *tools):
        inner = {"llm": model(call("pay", amount=1)), "tools": tools}
        helper = greenroom.SubAgent(inner, name="clerk", background=True)
        return rt.define("bank", llm=model(call("clerk", task="Pay")), tools=[helper])

    with greenroom.Runtime(tmp_path / "a.db") as rt:
        define(rt, pay)("ann").chat("Go")
        wait_until(rt.pending)
    for tools, count in ([pay], 0), ([], 1):
        with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt:
            define(rt, *tools)
            assert ["in its sub-agent clerk, the tool 'pay' is gone" in each.reason for each in rt.check()] == [
                True
            ] * count


@pytest.mark.parametrize("is_run", [False, True])
def test_a_paused_turn_outlasts_the_removal_of_the_last_background_tool(tmp_path, is_run):
    llm = model(call("pay", amount=1))
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        bank = rt.define("bank", llm=llm, tools=[pay, greenroom.tool(lambda: "", name="export", background=True)])
        (question,) = (bank.run if is_run else bank("ann").chat)("Go").pending
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        rt.define("bank", llm=llm, tools=[pay])
        assert rt.check() == []
        assert rt.get(question.agent).approve(question.id).content == "Done."


def test_schedules_tasks_and_lost_objects_are_found(tmp_path):
    def report() -> str:
        """Write a report."""
        return greenroom.interrupt("Now?")

    with greenroom.Runtime(tmp_path / "a.db") as rt:
        rt.spawn("clock", tools=[report], schedules=[]).schedule(greenroom.Schedule("daily", every=9999, tool="report"))
        rt.spawn("deps", llm=model(call("pay", amount=1)), tools=[pay]).chat("Go", deps=object())
        rt.spawn("task", llm=model(call("report")), tools=[greenroom.tool(report, background=True)]).chat("Go")
    with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt:
        for name in ("clock", "deps", "task"):
            rt.spawn(name, llm=model(), tools=[pay], schedules=[])
        found = {each.agent: each.reason for each in rt.check()}
    assert "runs the tool 'report', which the agent lacks" in found["clock"]
    assert "deps object" in found["deps"]
    assert "the tool is gone" in found["task"]


@pytest.mark.parametrize("key", [None, "k" * 43])
def test_a_read_only_runtime_reads_all_and_neither_writes_nor_runs(tmp_path, key):
    clock, unused = FakeClock(time.time()), ScriptedModel()
    with greenroom.Runtime(tmp_path / "a.db", key=key) as rt:
        question = rt.spawn("a", llm=model(call("pay", amount=1)), tools=[pay]).chat("Go").pending[0]
    before = (tmp_path / "a.db").read_bytes()
    with greenroom.Runtime(tmp_path / "a.db", key=key and ["n" * 43, key], read_only=True, clock=clock) as rt:
        agent = rt.spawn("a", llm=unused, schedules=[greenroom.Schedule("tick", every=1, prompt="Hi")])
        agent.add_tools(pay)
        assert (len(agent.history()), agent.status().state, agent.pending()) == (2, "paused", [question])
        assert agent.prompt(agent.timeline()[0].spans[0].id)["messages"][0]["content"] == "Go"
        changes = agent.clear_history, agent.delete, agent.cancel, agent.regenerate, lambda: agent.chat("Hi")
        for change in (*changes, lambda: agent.approve(question.id), lambda: agent.fork("b")):
            with pytest.raises(greenroom.UsageError, match="read-only"):
                change()
        clock.advance(4000)
        assert (agent.pending(), agent.decisions(), len(agent.history()), rt.check()) == ([], [], 2, [])
    assert ((tmp_path / "a.db").read_bytes(), unused.prompts) == (before, [])


def test_a_read_only_runtime_makes_no_store(tmp_path):
    with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt, pytest.raises(greenroom.StoreError):
        rt.check()
    assert not any(tmp_path.iterdir())


def test_the_paused_turns_of_the_first_format_are_checked(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "durability" / "formats" / "format-1.sqlite", tmp_path / "a.db")
    with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt:
        paused = {question.agent for question in rt.pending()}
        for name in paused:
            rt.spawn(name, llm=model())
        assert {each.agent for each in rt.check()} == paused != set()


APP = """
import os, greenroom
from greenroom.testing import ScriptedModel, call

@greenroom.tool(approval=True, name=os.environ.get("TOOL", "pay"))
def pay(amount: int) -> str:
    open("paid", "w")

def model(prompt):
    if prompt["messages"][-1]["content"] == "Pay":
        return call("pay", amount=1)
    return {"content": os.environ.get("SAYS", "Hello"), "usage": {"input_tokens": 5, "output_tokens": 5}}

rt = greenroom.Runtime("a.db")
bank = rt.define("bank", llm=ScriptedModel(then=model), system=os.environ.get("SYSTEM", "Old"), tools=[pay])
if __name__ == "__main__":
    for name in "abc":
        bank(name).chat("Hi")
    bank("c").chat("Pay")
    rt.close()
    with greenroom.Runtime("a.db") as other:
        other.get("bank/c").approve(other.pending()[0].id)
"""


@pytest.mark.slow
def test_the_commands_report_and_set_their_status_without_running_the_application(tmp_path):
    def run(*words, **variables):
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 3,
        )
        return done.returncode, done.stdout + done.stderr

    (tmp_path / "app.py").write_text(APP)
    assert run("app.py") == (0, "")
    before = (tmp_path / "a.db").read_bytes()
    check, replay = ("-m", "greenroom", "check", "app:rt"), ("-m", "greenroom", "replay", "app:rt")
    assert run(*check) == (0, "All open work can go on.\n")
    assert run(*check, TOOL="send") == (1, "bank/c: the tool 'pay' is gone, and an open turn has called it\n")
    status, text = run(*replay)
    assert (status, text.splitlines()[-1]) == (0, "3 same. Spent $0.0000.")
    status, text = run(*replay, "--sample", "2", SYSTEM="New")
    assert (status, text.count("+ New"), text.count("differs  system")) == (1, 1, 2)
    status, text = run(*replay, "--live", "--max-cost", "inf", "--json", SAYS="Bye")
    assert [row["differences"][0]["replayed"] for row in json.loads(text)["conversations"]] == ["Bye"] * 3
    status, text = run(*replay, "--live", "--jobs", "1")
    assert (status, "2 skipped" in text, "price of the model is not known" in text) == (1, True, True)
    assert ((tmp_path / "a.db").read_bytes(), (tmp_path / "paid").exists()) == (before, False)
