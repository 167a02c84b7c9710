import asyncio
import gc
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import dataclass

import pytest

import greenroom
from greenroom.testing import FakeClock, Fault, ScriptedModel, call
from support import wait_until


@dataclass
class Answer:
    euros: int


@greenroom.tool(approval=True, expires=60)
def refund(euros: int) -> str:
    """Refund the customer."""
    return f"refunded {euros}"


def refunding():
    return {"llm": ScriptedModel(call("refund", euros=5), "Done.", by_prompt=True), "tools": [refund]}


def count_messages(prompt):
    return str(len(prompt["messages"]))


def test_each_run_starts_afresh_and_is_gone_when_it_returns(rt):
    counter = rt.define("counter", llm=count_messages)
    assert [counter.run("hi").content for _ in range(2)] == ["1", "1"]
    assert (
        counter.run("hi", history=[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]).content
        == "3"
    )
    assert rt.run("hi", llm=lambda _: '{"euros": 3}', output=Answer).output == Answer(3)
    assert rt.agents() == []


def test_a_streamed_run(rt):
    stream = rt.define("streamer", llm=ScriptedModel(["a", "b"])).run_stream("hi")
    assert [event.delta for event in stream if event.type == "chunk"] == ["a", "b"]
    assert rt.agents() == []
    assert stream.result().content == "ab"


def test_the_default_runtime_runs_and_takes_answers():
    assert asyncio.run(greenroom.aio.run("hi", llm=count_messages)).content == "1"
    (question,) = greenroom.run("hi", **refunding()).pending
    assert greenroom.get(question.agent).approve(question.id).content == "Done."
    with pytest.raises(greenroom.AgentNotFound):
        greenroom.get(question.agent)


def test_runs_do_not_wait_for_each_other():
    async def main():
        barrier = asyncio.Barrier(20)

        async def meet(prompt):
            await barrier.wait()
            return prompt["messages"][0]["content"]

        async with greenroom.Runtime() as rt:
            kind = rt.define("meeting", llm=meet)
            return await asyncio.gather(*(kind.aio.run(str(n), timeout=20) for n in range(20)))

    assert [reply.content for reply in asyncio.run(main())] == [str(n) for n in range(20)]


def test_a_run_that_fails_times_out_or_is_refused_is_erased_too(rt):
    with pytest.raises(greenroom.ModelError):
        rt.define("failing", llm=ScriptedModel()).run("hi")
    stalling = rt.define("stalling", llm=ScriptedModel(then=Fault()))
    with pytest.raises(greenroom.Timeout):
        stalling.run("hi", timeout=0.02)
    with pytest.raises(greenroom.UsageError, match="empty"):
        stalling.run("")
    with pytest.raises(greenroom.UsageError, match="cannot have a key"):
        stalling.run("hi", key="a")
    wait_until(lambda: rt.agents() == [])


@pytest.mark.parametrize("way", ["approve", "deny", "cancel", "stream"])
def test_a_paused_run_stays_until_it_is_answered(rt, way):
    (question,) = rt.define(f"paused-{way}", **refunding()).run("hi").pending
    assert rt.pending() == [question]
    agent = rt.get(question.agent)
    with pytest.raises(greenroom.UsageError):
        agent.resume(question.id, "not an approval")
    if way == "cancel":
        assert agent.cancel()
    elif way == "stream":
        assert "done" in [event.type for event in agent.approve_stream(question.id)]
    else:
        assert getattr(agent, way)(question.id).content == "Done."
    assert rt.agents() == rt.pending() == []


def test_a_paused_run_goes_on_after_a_restart(tmp_path):
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        rt.define("a/desk", **refunding()).run("hi")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        rt.define("a/desk", **refunding())
        (question,) = rt.pending()
        assert [summary.kind for summary in rt.summaries()] == ["a/desk"]
        assert rt.get(question.agent).approve(question.id).content == "Done."
        assert rt.agents() == []


@pytest.mark.parametrize("durable", [False, True])
def test_a_run_that_ends_with_nobody_waiting_is_swept_and_a_paused_one_is_not(tmp_path, durable):
    clock, patient = FakeClock(), greenroom.tool(approval=True)(lambda euros: "ok")
    with greenroom.Runtime(tmp_path / "a.db" if durable else None, clock=clock) as rt:
        (lapsing,) = rt.define("lapsing", **refunding()).run("hi").pending
        (lasting,) = rt.define("lasting", **refunding() | {"tools": {"refund": patient}}).run("hi").pending
        clock.advance(61)
        wait_until(lambda: rt.get(lapsing.agent).status().state == "idle")
        clock.advance(700)
        wait_until(lambda: [agent.name for agent in rt.agents()] == [lasting.agent])


def typed_kind(rt):
    def balance() -> int:
        """The balance."""
        return 7

    def llm(prompt):
        return call("balance") if len(prompt["messages"]) == 1 else '{"euros": 7}'

    return rt.define("bank", llm=llm, tools=[balance], output=Answer)


def test_runs_leave_no_rows(tmp_path):
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        bank = typed_kind(rt)
        assert [bank.run("hi", deps=object()).output for _ in range(5)] == [Answer(7)] * 5
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("SELECT count(*) FROM entries").fetchone() == (0,)
        assert {name for (name,) in database.execute("SELECT name FROM rows")} <= {"scripts", "owners"}


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_runs_leave_nothing_in_memory(rt, count):
    bank = typed_kind(rt)

    def held_after(runs):
        for _ in range(runs):
            bank.run("hi", deps=bytearray(1000))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(50)
        assert held_after(count) - before < 50_000
    finally:
        tracemalloc.stop()
    assert rt.agents() == []
    assert rt.stats().agents == 0


def test_a_refused_run_leaves_none_of_its_history(tmp_path):
    with greenroom.Runtime(tmp_path / "a.db") as rt, pytest.raises(greenroom.UsageError, match="no tool named"):
        rt.define("desk", llm=count_messages).run("Go", history=[{"role": "user", "content": "Mine"}], tools=["none"])
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert rt.agents() == []
