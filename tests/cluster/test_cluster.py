"""What is particular to a cluster: placement, copying options, and calls that cross between processes."""

import asyncio
import os
import threading
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pykka
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.actors.cluster.placement import shard_of
from greenroom.actors.cluster.shard.actor import ShardSession, ShardSettings
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, run_python, said, wait_until
from support.clusters import name_on, process_id
from support.servers import free_port

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.slow]


def test_importing_greenroom_does_not_import_ray():
    assert run_python("import sys, greenroom; print('ray' in sys.modules)").strip() == "False"


@given(st.text(st.characters(codec="utf-8"), min_size=1), st.integers(1, 200))
def test_a_new_shard_takes_an_agent_or_leaves_it_where_it_was(name, shards):
    assert 0 <= shard_of(name, shards) < shards
    assert shard_of(name, shards + 1) in (shard_of(name, shards), shards)


def test_placement_is_even():
    counts = Counter(shard_of(f"support/{number}", 5) for number in range(5000))
    assert all(900 < counts[shard] < 1100 for shard in range(5))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"store": None}, "cannot share memory"),
        ({"store": "agents.db", "address": "auto"}, "cannot share an SQLite file"),
        ({"store": "agents.db", "shards": 0}, "shards is a whole number"),
        ({"store": "agents.db", "address": 7}, "address is"),
        ({"store": "agents.db", "clock": object()}, "cannot share a clock"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(settings, reason):
    with pytest.raises(greenroom.UsageError, match=reason):
        greenroom.Cluster(**settings)


@pytest.mark.parametrize("store", ["agents.db", "postgresql://user:secret@localhost/agents"])
def test_a_store_on_this_machine_is_refused_if_a_node_is_on_another(local_ray, monkeypatch, store):
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "NodeManagerHostname": "far", "Resources": {}}])
    with pytest.raises(greenroom.UsageError, match="the node on 'far' cannot share it") as caught:
        greenroom.Cluster(store=store)
    assert "secret" not in str(caught.value)


def test_agents_of_a_kind_run_in_the_process_of_their_shard(rt):
    worker = rt.define("worker", llm=process_id)
    turns = {worker(str(key)): worker(str(key)).send("where?") for key in range(12)}
    places = {(rt.shard_of(agent.name), turn.result(PATIENCE).content) for agent, turn in turns.items()}
    assert len(places) == len({process for _, process in places} - {str(os.getpid())}) == 2
    assert isinstance(worker("1"), greenroom.Agent)
    assert len(rt.summaries("worker/")) == 12


def test_the_async_face_works_from_another_loop(rt):
    async def main():
        agent = await rt.aio.spawn("a", llm=lambda prompt: ["x", "y"])
        chunks = [event.delta async for event in agent.chat_stream("one") if event.type == "chunk"]
        return chunks, (await agent.aio.chat("two")).content, (await rt.aio.stats()).agents > 0

    assert asyncio.run(main()) == (["x", "y"], "xy", True)


def test_options_that_cannot_be_copied_are_refused_and_nothing_changes(rt):
    lock = threading.Lock()
    with pytest.raises(greenroom.UsageError, match=r"cannot be copied to a shard.*lock"):
        rt.spawn("a", llm=lambda prompt: str(lock))
    agent = rt.spawn("a", llm=ScriptedModel("one", "two"))
    agent.chat("hi")
    with pytest.raises(greenroom.UsageError, match="cannot be copied"):
        agent.configure(llm=lambda prompt: str(lock))
    agent.configure(system="The shard keeps its copy of the model, which has used one step.")
    assert agent.chat("hi").content == "two"


def test_adding_a_tool_leaves_the_shards_copies_of_the_others_alone(rt):
    calls = []

    def count():
        calls.append(None)
        return len(calls)

    def llm(prompt):
        last = prompt["messages"][-1]
        return (
            call("count")
            if last["role"] == "user"
            else last["content"] + "".join(t["name"] for t in prompt["tools"][1:-1])
        )

    agent = rt.spawn("a", llm=llm, tools=[count])
    assert agent.chat("go").content == "1"
    agent.add_tools(a=lambda: None)
    agent.add_tools(b=lambda: None)
    assert agent.chat("go").content == "2ab"
    for _ in range(2):  # The second time, what is left packs to the same bytes as before.
        agent.add_tools(c=lambda: None)
        assert agent.chat("go").content[1:] == "abc"
        agent.remove_tools("c")
        assert agent.chat("go").content[1:] == "ab"


class Unloadable:
    def __call__(self, prompt):
        return "never"

    def __reduce__(self):
        return __import__, ("a_module_that_no_shard_has",)


def test_options_that_a_shard_cannot_load_fail_each_call_with_the_cause(rt):
    for agent in rt.spawn("a", llm=Unloadable()), rt.define("unloadable", llm=Unloadable())("1"):
        with pytest.raises(greenroom.UsageError, match="a_module_that_no_shard_has"):
            agent.chat("hi")


def test_errors_keep_their_class_fields_and_cause(rt):
    class Awkward(Exception):
        def __init__(self, *, code):
            super().__init__(f"code {code}")

    def llm(prompt):
        error = greenroom.RateLimitError("slow down")
        error.status = 429
        raise error from Awkward(code=7)

    with pytest.raises(greenroom.RateLimitError, match="slow down") as caught:
        rt.spawn("a", llm=llm).chat("hi")
    assert (caught.value.status, str(caught.value.__cause__)) == (429, "Awkward: code 7")


def test_a_reply_that_cannot_be_copied_fails_for_its_caller_and_its_subscribers_alike(rt):
    @dataclass
    class Guarded:
        value: int

        def __post_init__(self):
            self.lock = threading.Lock()

    heard = []
    agent = rt.spawn("a", llm=lambda prompt: '{"value": 1}', output=Guarded, subscribers=[heard.append])
    with pytest.raises(greenroom.UsageError, match="cannot be copied from its shard") as caught:
        agent.chat("hi")
    wait_until(lambda: [event.type for event in heard] == ["status", "chunk", "partial", "failed", "status"])
    assert heard[3].message == str(caught.value)


def test_batches_that_ray_starts_out_of_order_take_effect_in_order(tmp_path):
    async def main():
        session = ShardSession(0, ShardSettings(str(tmp_path / "agents.db"), None, 1))
        second = asyncio.create_task(session.exchange(1, [("waits", 1, ())]))
        await asyncio.sleep(0)
        first = await session.exchange(0, [("waits", 0, ())])
        news = await second
        await session.close(0)
        return first, [number for _, number, _ in news]

    assert asyncio.run(main()) == ([], [0, 1])


def test_a_provider_model_reaches_its_shard_and_its_key_stays_out_of_the_error_and_the_store(rt):
    llm = greenroom.model("openai:x", base_url=f"http://127.0.0.1:{free_port()}", api_key="sk-hush", max_retries=0)
    with pytest.raises(greenroom.NetworkError) as caught:
        rt.spawn("a", llm=llm).chat("hi")
    assert "sk-hush" not in repr([caught.value, caught.value.__cause__])
    store = Path(rt._shard_settings.store)
    assert all(b"sk-hush" not in file.read_bytes() for file in store.parent.iterdir())


def test_agents_on_one_shard_share_their_middleware(rt):
    class Counting:
        calls = 0

        async def model(self, request, proceed):
            self.calls += 1
            return str(self.calls)

    shared = [Counting(), greenroom.RateLimit(concurrent=1)]
    agents = [rt.spawn(name_on(rt, 0, stem), middleware=shared) for stem in "ab"]
    assert [agent.chat("hi").content for agent in agents] == ["1", "2"]


class Collector(pykka.ThreadingActor):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def on_receive(self, event):
        self.events.append(event)


def test_subscribers_stay_in_the_callers_process_and_get_every_event_in_order(rt):
    told, called, everything = [], [], []
    collector = Collector.start(told)
    agent = rt.spawn("a", llm=lambda prompt: map(str, range(500)), subscribers=[collector])
    agent.subscribe(called.append)
    rt.subscribe(everything.append)
    try:
        reply = agent.chat("hi")
        wait_until(lambda: len(told) == len(called) == len(everything) == 503)
    finally:
        collector.stop()
        rt.unsubscribe(everything.append)
    assert told == called == everything
    assert "".join(event.delta for event in told if event.type == "chunk") == reply.content
    assert all(before.seq < after.seq for before, after in pairwise(told))
    agent.unsubscribe(called.append)
    agent.chat("again")
    assert len(called) == 503


def test_a_reader_that_stops_reading_holds_the_model_back_and_loses_nothing(rt, notes):
    async def llm(prompt):
        for _ in range(5000):
            yield "x"
        notes.add("finished")

    agent = rt.spawn("a", llm=llm)
    stream = agent.chat_stream("hi")
    wait_until(lambda: len(stream._channel.items) >= 1000)
    assert {agent.status().state for _ in range(20)} == {"thinking"}
    assert len(stream._channel.items) < 2000
    assert notes.read() == []
    assert sum(event.type == "chunk" for event in stream) == 5000


def test_a_timeout_cancels_the_turn_on_its_shard(rt):
    agent = rt.spawn("a", llm=lambda prompt: asyncio.Event().wait() if len(prompt["messages"]) == 1 else "ok")
    agent.status()
    with pytest.raises(greenroom.Timeout):
        agent.chat("stall", timeout=0.05)
    wait_until(lambda: agent.status().state == "idle")


def test_steering_and_cancelling_reach_a_running_turn(rt, notes):
    def work():
        notes.add("working")
        notes.wait_for("go")

    agent = rt.spawn("a", llm=ScriptedModel(call("work"), "steered", Fault()), tools=[work])
    turn = agent.send("start")
    notes.wait_for("working")
    agent.steer("left")
    notes.add("go")
    assert turn.result(PATIENCE).content == "steered"
    assert said(agent)[-2] == ("user", "left")
    stalled = agent.send("stall")
    assert agent.cancel()
    assert stalled.result(PATIENCE).status == "cancelled"


def test_a_peer_on_another_shard_keeps_one_conversation(rt):
    expert = rt.spawn(name_on(rt, 0, "expert"), llm=lambda prompt: f"message {len(prompt['messages'])}")
    script = f"async function main() {{ return (await host.ask('{expert.name}', 'from a script')).content; }}"
    asker = rt.spawn(name_on(rt, 1, "asker"), script=script, peers=[expert])
    assert expert.chat("direct").content == "message 1"
    assert asker.call("main").output == "message 3"
    assert expert.chat("direct").content == "message 5"
    expert.configure(llm=lambda prompt: "changed")
    assert asker.call("main").output == "changed"


def test_cancel_reaches_a_peer_that_is_working_on_another_shard(rt, notes):
    peer = rt.spawn(name_on(rt, 0, "peer"), llm=ScriptedModel([lambda prompt: notes.add("began"), Fault()]))
    tools = [peer.as_tool(name="peer", shared=True)]
    asker = rt.spawn(name_on(rt, 1), llm=ScriptedModel(call("peer", task="stall"), "gave up"), tools=tools)
    turn = asker.send("go")
    notes.wait_for("began")
    assert peer.cancel()
    assert turn.result(PATIENCE).content == "gave up"


def test_a_tool_reaches_other_agents_through_the_cluster(rt):
    name = name_on(rt, 0, "later")
    tools = {"ask": lambda: rt.get(name).chat("hi").content}
    asker = rt.spawn(name_on(rt, 1), llm=ScriptedModel(call("ask"), "done"), tools=tools)
    rt.spawn(name, llm=lambda prompt: "here")
    asker.chat("go")
    assert ("tool", "here") in said(asker)


def test_agents_on_two_shards_that_ask_each_other_at_once_both_finish(rt, notes):
    def llm(prompt):
        if (last := prompt["messages"][-1]["content"]) != "start":
            return last
        notes.add("ready")
        wait_until(lambda: len(notes.read()) == 2)
        return call("other", task="pong")

    a, b = (rt.spawn(name_on(rt, shard), llm=llm) for shard in (0, 1))
    a.add_tools(b.as_tool(name="other", shared=True))
    b.add_tools(a.as_tool(name="other", shared=True))
    answers = sorted(turn.result(PATIENCE).content for turn in [a.send("start"), b.send("start")])
    assert "Deadlock" in answers[0] and answers[1] == "pong"


def test_a_schedule_runs_on_its_agents_shard(rt):
    agent = rt.spawn("a", llm=process_id)
    here = agent.chat("where?").content
    agent.schedule(greenroom.Schedule("tick", every=0.05, prompt="tick"))
    wait_until(lambda: said(agent).count(("user", "tick")) >= 3)
    assert agent.unschedule("tick")
    assert {text for role, text in said(agent) if role == "assistant"} == {here}
