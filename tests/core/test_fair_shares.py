"""No agent, tenant or kind takes all the threads, and a stuck subscriber costs only itself."""

import asyncio
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom import END, START, Graph
from greenroom.handlers.concurrency import threads
from greenroom.handlers.delivery import outlet
from greenroom.protocol.shares import Line, Owner, Shares
from support import PATIENCE, wait_until


@pytest.fixture
def gate():
    yield (opened := threading.Event())
    opened.set()


async def calls_work(prompt):
    """The message says how many calls to make. The reply is the last one's result."""
    last = prompt["messages"][-1]
    return last["content"] if last["role"] == "tool" else {"tool_calls": [{"name": "work"}] * int(last["content"])}


def holding(gate, began, **policy):
    @greenroom.tool(**policy)
    def work():
        began.append(1)
        gate.wait(PATIENCE)
        return "worked"

    return work


@pytest.mark.parametrize(
    ("hogs", "share", "neighbour"),
    [(["a"], 11, "b"), ([f"t:{n}" for n in range(9)], 12, "u:1"), ([str(n) for n in range(9)], 14, None)],
    ids=["agent", "tenant", "kind"],
)
def test_a_party_gets_only_its_share_of_the_threads(gate, hogs, share, neighbour):
    began = []
    with greenroom.Runtime(threads=16) as rt:
        kind = rt.define("k", llm=calls_work, tools=[holding(gate, began)])
        turns = [kind(key).send("20") for key in hogs]
        wait_until(lambda: len(began) == share)
        assert rt.spawn("other", llm=lambda prompt: "fine").chat("hi", timeout=PATIENCE).content == "fine"
        assert len(began) == share
        if neighbour:
            kind(neighbour).send("1")
            wait_until(lambda: len(began) == share + 1)
        gate.set()
        assert {turn.result().content for turn in turns} == {"worked"}


def test_a_time_limit_starts_when_the_call_does_and_one_cancelled_before_that_did_not_run(gate):
    began = []
    with greenroom.Runtime(threads=1) as rt:
        rt.spawn("hog", llm=calls_work, tools=[holding(gate, began)]).send("1")
        wait_until(lambda: began)
        quick = rt.define("quick", llm=calls_work, tools=[holding(gate, began, timeout=0.15)])
        patient, _ = quick("patient").send("1"), quick("cancelled").send("1")
        time.sleep(0.3)
        quick("cancelled").cancel()
        assert quick("cancelled").history()[-1]["content"] == "The call was cancelled before the tool ran."
        gate.set()
        assert patient.result().content == "worked"
    assert len(began) == 2


def test_abandoned_threads_are_capped_and_then_calls_are_reported_as_not_run(gate, monkeypatch):
    monkeypatch.setattr(threads, "_MIN_ABANDONED", 0)
    began = []
    with greenroom.Runtime(threads=4) as rt:
        agent = rt.spawn("hangs", llm=calls_work, tools=[holding(gate, began, timeout=0.02)])
        agent.chat("30")
        told = [message["content"] for message in agent.history() if message["role"] == "tool"]
        assert len(began) == 11 + 3  # An agent's share of 16 abandoned threads, and of the 4 places.
        assert sum("outcome is unknown" in text for text in told) == 14
        assert sum("did not run" in text for text in told) == 16
        assert rt.spawn("other", llm=lambda prompt: "fine").chat("hi", timeout=PATIENCE).content == "fine"
        gate.set()
        wait_until(lambda: agent.chat("1").content == "worked")


def test_a_plain_model_has_a_time_limit_for_its_reply_and_for_each_piece(rt, gate):
    def stalls(prompt):
        yield "a"
        gate.wait(PATIENCE)

    def steady(prompt):
        for _ in range(8):
            time.sleep(0.04)
            yield "a"

    limits = greenroom.Limits(model_seconds=0.25)
    turns = [
        rt.spawn(f"m{n}", llm=llm, limits=limits).send("hi") for n, llm in enumerate([lambda _: gate.wait(), stalls])
    ]
    assert rt.spawn("steady", llm=steady, limits=limits).chat("hi").content == "a" * 8
    for turn in turns:
        with pytest.raises(greenroom.ModelError, match="model_seconds"):
            turn.result()


def test_a_plain_node_has_the_time_of_a_tool_unless_it_says_otherwise(rt):
    def spawn(name, **policy):
        graph = Graph().add_node("n", lambda state: time.sleep(0.15) or {"ran": True}, **policy)
        return rt.spawn(
            name, graph=graph.add_edge(START, "n").add_edge("n", END), limits=greenroom.Limits(tool_seconds=0.02)
        )

    with pytest.raises(greenroom.Error, match=r"within 0\.02 s"):
        spawn("default").invoke({})
    assert spawn("unlimited", timeout=None).invoke({}).output["ran"]


def test_a_stuck_subscriber_of_many_agents_leaves_threads_for_others(rt, gate):
    for number in range(260):
        rt.spawn(f"a{number}", subscribers=[lambda event: gate.wait()]).send("hi")
    seen = []
    rt.spawn("watched", subscribers=[seen.append]).chat("hi")
    wait_until(lambda: any(event.type == "done" for event in seen))


def test_a_stuck_subscriber_keeps_no_more_than_its_cap_of_final_events(rt, gate, monkeypatch):
    monkeypatch.setattr(outlet, "_MAX_BACKLOG", 20)
    monkeypatch.setattr(outlet, "_MAX_NOTICES", 5)
    seen, every = [], []

    async def counts(event):
        every.append(event)

    rt.subscribe(lambda event: (gate.wait(PATIENCE), seen.append(event)))
    rt.subscribe(counts)
    kind = rt.define("k")
    for number in range(100):
        kind(str(number)).chat("hi")
    gate.set()
    wait_until(lambda: len(seen) >= 39)
    time.sleep(0.05)
    assert len(seen) <= 40
    kind("last").chat("hi")
    wait_until(lambda: sum(getattr(event, "missed", 1) for event in seen) == len(every))


def test_a_stuck_subscriber_does_not_cost_another_its_grace(rt, gate):
    seen = []

    async def brief(event):
        await asyncio.sleep(0)
        seen.append(event.type)

    agent = rt.spawn("a", subscribers=[lambda event: gate.wait(PATIENCE), brief])
    for count in range(1, 6):
        agent.chat("hi")
        assert seen.count("done") == count


owners = st.builds(Owner, st.sampled_from("kl"), st.sampled_from(["", "t", "u"]), st.sampled_from("abc"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.lists(owners, max_size=60), st.randoms(use_true_random=False))
def test_every_waiter_gets_a_place_once_and_the_cap_holds(places, wanted, random):
    shares = Shares(places)
    line, holding_now, served = Line(shares), [], []
    for number, owner in enumerate(wanted):
        line.join(owner, number)
    while holding_now := holding_now + list(line.admit()):
        assert len(holding_now) == places - shares.free <= places
        served.append(holding_now.pop(random.randrange(len(holding_now))))
        shares.add(wanted[served[-1]], -1)
    assert sorted(served) == list(range(len(wanted)))
