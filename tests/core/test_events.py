"""Streams and subscribers."""

import asyncio
import json
import queue
import threading

import pykka
import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, wait_until


class Collector(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(self, events, release=None):
        super().__init__()
        self._events, self._release = events, release

    def on_receive(self, event):
        if self._release:
            self._release.wait(PATIENCE)
        self._events.append(event)


@pytest.fixture(autouse=True)
def stop_collectors():
    yield
    for ref in pykka.ActorRegistry.get_by_class(Collector):
        ref.stop()


def finished(events):
    return any(event.type == "done" for event in events[-3:])


def test_a_streamed_turn(rt):
    events = list(rt.spawn("alice", llm=ScriptedModel(["Hel", "lo"])).chat_stream("hi"))
    thinking, first, second, done, idle = events
    assert [event.type for event in events] == ["status", "chunk", "chunk", "done", "status"]
    assert (thinking.state, first.delta, second.delta, done.reply.content, idle.state) == (
        "thinking", "Hel", "lo", "Hello", "idle",
    )  # fmt: skip
    assert first.id == done.reply.id
    assert [event.seq for event in events] == [1, 2, 3, 4, 5]
    assert {(event.agent, event.turn) for event in events} == {("alice", first.turn)}


def test_events_are_immutable_and_ready_for_json(rt):
    model = ScriptedModel([{"thinking": "hm"}, call("f")], "ok")
    events = list(rt.spawn("a", llm=model, tools={"f": lambda: 1}).chat_stream("hi"))
    assert {"thinking", "message", "tool_start", "tool_end"} < {event.type for event in events}
    for event in events:
        assert json.loads(json.dumps(event.to_dict()))["type"] == event.type
        with pytest.raises(AttributeError):
            event.seq = 0


def test_chunks_reach_a_subscriber_actor_as_they_arrive(rt):
    events = []

    def llm(prompt):
        yield "first"
        wait_until(lambda: any(event.type == "chunk" for event in events))
        yield " second"

    assert rt.spawn("a", llm=llm, subscribers=[Collector.start(events)]).chat("hi").content == "first second"


def test_a_retry_tells_readers_to_discard(rt):
    agent = rt.spawn("a", llm=ScriptedModel(["Hel", {"retry": "dropped"}, "Hello"]))
    shown = ""
    for event in agent.chat_stream("hi"):
        shown = "" if event.type == "retry" else shown + getattr(event, "delta", "")
    assert shown == agent.history()[-1]["content"] == "Hello"


def test_a_failed_stream_gives_its_final_event_and_then_raises(rt):
    events = []
    with pytest.raises(greenroom.ModelError, match="boom"):
        events.extend(rt.spawn("a", llm=ScriptedModel(["x", RuntimeError("boom")])).chat_stream("hi"))
    assert [event.type for event in events] == ["status", "chunk", "failed", "status"]
    assert events[2].error == "ModelError"


def test_a_slow_reader_holds_the_model_back_and_loses_nothing(rt):
    made = [0]

    async def llm(prompt):
        for made[0] in range(20_000):
            yield "x"

    count = 0
    for event in rt.spawn("a", llm=llm).chat_stream("hi"):
        count += event.type == "chunk"
        assert made[0] - count < 1000
    assert count == 20_000


@pytest.mark.parametrize("leave", ["break", "async break", "never read"])
def test_leaving_a_stream_does_not_cancel_or_stall_the_turn(rt, leave):
    agent = rt.spawn("a", llm=lambda prompt: ["x"] * 5000)

    async def leave_early():
        async for _ in agent.chat_stream("hi"):
            break

    if leave == "break":
        for _ in agent.chat_stream("hi"):
            break
    elif leave == "async break":
        asyncio.run(leave_early())
    else:
        agent.chat_stream("hi")
    agent.chat("next", timeout=PATIENCE)
    assert len(agent.history()[1]["content"]) == 5000


def test_dead_and_raising_subscribers_harm_nobody(rt):
    dead = Collector.start([])
    dead.stop()
    plain, awaited = [], []

    async def on_loop(event):
        awaited.append(event)
        raise RuntimeError

    agent = rt.spawn("a", llm=ScriptedModel(then="ok"), subscribers=[dead, lambda event: 1 / 0, plain.append, on_loop])
    assert agent.chat("one").content == agent.chat("two").content == "ok"
    wait_until(lambda: len(plain) == len(awaited) == 8)
    assert plain == awaited


@pytest.mark.parametrize("kind", ["actor", "callable"])
def test_a_stuck_subscriber_is_bounded_and_told_while_the_reader_gets_everything(rt, kind):
    release, stuck = threading.Event(), []
    subscriber = Collector.start(stuck, release) if kind == "actor" else lambda e: release.wait() and stuck.append(e)

    async def llm(prompt):
        for _ in range(100_000):
            yield "x"

    agent = rt.spawn("a", llm=llm, subscribers=[subscriber])
    assert sum(event.type == "chunk" for event in agent.chat_stream("hi")) == 100_000
    release.set()
    wait_until(lambda: finished(stuck))
    received = sum(event.type == "chunk" for event in stuck)
    assert received <= 10_000
    assert received + next(event.missed for event in stuck if event.type == "lagged") == 100_000
    assert [event.seq for event in stuck] == sorted({event.seq for event in stuck})


def test_subscribing_and_unsubscribing_in_the_middle_of_a_turn(rt):
    model = ScriptedModel(Fault(), "ok")
    agent = rt.spawn("a", llm=model)
    agent.send("one")
    wait_until(lambda: model.prompts)
    events = queue.Queue()
    agent.subscribe(events.put)
    agent.subscribe(events.put)
    agent.cancel()
    assert [events.get(timeout=PATIENCE).type for _ in range(2)] == ["done", "status"]
    agent.unsubscribe(events.put)
    agent.chat("two")
    assert events.empty()


def test_a_subscriber_may_read_and_message_its_own_agent(rt):
    seen = queue.Queue()

    def subscriber(event):
        if event.type == "done" and len(agent.history()) == 2:
            seen.put(agent.chat("again").content)

    agent = rt.spawn("a", llm=ScriptedModel("one", "two"), subscribers=[subscriber])
    agent.chat("hi")
    assert seen.get(timeout=PATIENCE) == "two"


def test_a_stream_that_is_held_but_not_read_neither_stalls_the_agent_nor_loses_events(rt):
    agent = rt.spawn("a", llm=lambda prompt: ["x"] * 5000)
    held = agent.chat_stream("hi")
    agent.chat("next", timeout=PATIENCE)
    assert sum(event.type == "chunk" for event in held) == 5000
