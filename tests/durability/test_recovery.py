"""Turns that are cut off, and processes that share a store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import greenroom
from greenroom.actors.sharing import leases
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until
from support.durable import calling, pause, payer, process, rows

STUCK = """
    import sys, threading, greenroom
    from greenroom.testing import ScriptedModel, call

    @greenroom.tool(idempotent=sys.argv[2] == "True")
    def charge(context: greenroom.ToolContext) -> str:
        print(context.call_id)
        threading.Event().wait()

    greenroom.Runtime(sys.argv[1]).define("k", llm=ScriptedModel(call("charge")), tools=[charge])("1").chat("go")
"""


def killed_in_a_tool(store, idempotent=False):
    with process(STUCK, store, idempotent) as child:
        return child.stdout.readline().strip()


def cut_off(store, **options):
    """Close a runtime while its agent's `wait` tool runs."""
    began = threading.Event()

    @greenroom.tool(idempotent=True)
    async def wait() -> str:
        began.set()
        await asyncio.Event().wait()

    with greenroom.Runtime(store) as rt:
        turn = rt.spawn("a", llm=calling(call("wait")), tools=[wait], **options).send("go", key="go")
        assert began.wait(PATIENCE)
    with pytest.raises(greenroom.AgentStopped):
        turn.result()


def test_a_call_that_kill_9_cut_off_has_an_unknown_outcome_and_defining_the_kind_continues_it(path):
    killed_in_a_tool(path)
    model, events = calling(), []

    def charge() -> str:
        pytest.fail("it ran twice")

    with greenroom.Runtime(path) as rt:
        kind = rt.define("k", llm=model, tools=[charge], subscribers=[events.append])
        wait_until(lambda: any(event.type == "done" for event in events))
        assert "outcome is unknown" in said(kind("1"))[-1][1]
        assert len(model.prompts) == 1, "the recorded reply is reused"
        assert kind("1").chat("again").content == "seen 5"
        history = kind("1").history()
    with greenroom.Runtime(path) as rt:
        assert rt.get("k/1").history() == history


def test_an_idempotent_call_runs_again_with_the_same_key(path):
    first = killed_in_a_tool(path, idempotent=True)

    @greenroom.tool(idempotent=True)
    def charge(context: greenroom.ToolContext) -> str:
        return context.call_id

    with greenroom.Runtime(path) as rt:
        agent = rt.define("k", llm=calling(), tools=[charge])("1")
        agent.chat("again")
        assert said(agent)[2] == ("tool", first)


def test_a_turn_is_given_up_once_it_has_been_recovered_too_often(path):
    killed_in_a_tool(path, idempotent=True)
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("k/1", llm=calling(), limits=greenroom.Limits(recoveries=0))
        with pytest.raises(greenroom.RecoveryError, match="given up"):
            agent.chat("again")
        assert agent.chat("again").status == "done"
        assert "outcome is unknown" in said(agent)[2][1]


def test_closing_a_runtime_does_not_count_as_a_crash(durable_store):
    for _ in range(2):
        cut_off(durable_store, limits=greenroom.Limits(recoveries=0))
    with greenroom.Runtime(durable_store) as rt:
        tools = {"wait": greenroom.tool(lambda: "here", idempotent=True)}
        assert rt.spawn("a", llm=calling(), tools=tools).chat("go", key="go").content == "here"


def test_a_process_without_the_code_never_continues_a_turn(path):
    cut_off(path)
    with greenroom.Runtime(path) as rt:
        agent = rt.get("a")
        for refused in (lambda: agent.chat("hi"), agent.cancel, agent.clear_history):
            with pytest.raises(greenroom.AgentNotFound, match="lacks its code"):
                refused()
        assert (agent.status().state, len(agent.history())) == ("thinking", 2)


@pytest.mark.parametrize(
    ("tools", "message"), [({}, "is gone"), ({"pay": lambda amount, currency: pytest.fail()}, "has changed")]
)
def test_a_changed_tool_fails_once_and_never_runs_under_an_old_approval(path, tools, message):
    question = pause(path, **payer([]))
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", llm=calling(), tools=tools)
        with pytest.raises(greenroom.RecoveryError, match=message):
            agent.approve(question.id)
        assert (agent.chat("next").status, rt.pending()) == ("done", [])


@pytest.mark.parametrize("waits", [False, True])
def test_the_first_message_after_a_failed_recovery_reports_it(path, waits):
    question = pause(path, **payer([]))
    with greenroom.Runtime(path) as rt:
        rt.get("a").approve(question.id)
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", llm=calling())
        if waits:
            wait_until(lambda: agent.status().state == "error")
        with pytest.raises(greenroom.RecoveryError, match="is gone"):
            agent.chat("first")
        assert agent.chat("second").status == "done"


def test_an_opaque_signature_comes_back_unchanged_after_a_restart(path):
    native = {"gemini": {"signature": "c2ln", "count": 2**70}}
    step = {"tool_calls": [{"name": "pay", "arguments": {"amount": 5}, "native": native}]}
    question = pause(path, **payer([]) | {"llm": ScriptedModel(step)})
    with greenroom.Runtime(path) as rt:
        options = payer([])
        rt.spawn("a", **options).approve(question.id)
    assert options["llm"].prompts[0]["messages"][1]["tool_calls"][0]["native"] == native


def test_seq_rises_across_a_restart(path):
    events = []
    cut_off(path, subscribers=[events.append])
    with greenroom.Runtime(path) as rt:
        tools = {"wait": greenroom.tool(lambda: "here", idempotent=True)}
        rt.spawn("a", llm=calling(), tools=tools, subscribers=[events.append]).chat("next")
    numbers = [event.seq for event in events]
    assert numbers == sorted(set(numbers))


def test_two_runtimes_take_turns_in_one_conversation(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two, ThreadPoolExecutor() as pool:
        model = ScriptedModel(then=lambda prompt: f"re {prompt['messages'][-1]['content']}")
        agents = [rt.spawn("a", llm=model) for rt in (one, two)]
        replies = pool.map(lambda number: agents[number % 2].chat(str(number)).content, range(12))
        assert list(replies) == [f"re {number}" for number in range(12)]
        history = said(agents[0])
        assert history == said(agents[1]) and len(history) == 24
        assert [f"re {text}" for _, text in history[::2]] == [text for _, text in history[1::2]]


def test_a_writer_that_was_taken_for_dead_is_fenced_out(durable_store, monkeypatch):
    began, release, runs = threading.Event(), threading.Event(), []

    def slow() -> str:
        runs.append(1)
        began.set()
        release.wait(PATIENCE)
        return "late"

    with greenroom.Runtime(durable_store) as stale, greenroom.Runtime(durable_store) as fresh:
        old = stale.spawn("a", llm=calling(call("slow")), tools=[slow])
        turn = old.send("go", key="go")
        assert began.wait(PATIENCE)
        monkeypatch.setattr(leases, "_SILENCE_SECONDS", 0)
        monkeypatch.setattr(leases, "_CONNECTED_SILENCE_SECONDS", 0)
        new = fresh.spawn("a", llm=calling(), tools=[slow])
        reply = new.chat("go", key="go")
        release.set()
        assert "outcome is unknown" in reply.content
        assert (turn.result(), old.history(), runs) == (reply, new.history(), [1])


def test_cancel_reaches_a_turn_that_is_being_recovered(path):
    cut_off(path)
    with greenroom.Runtime(path) as rt:
        tools = {"wait": greenroom.tool(lambda: "here", idempotent=True)}
        agent = rt.spawn("a", llm=ScriptedModel(None, Fault(), "fine", by_prompt=True), tools=tools)
        assert agent.cancel()
        assert agent.status().state == "idle"
    assert rows(path, "open", "owners", "due") == []
