import asyncio
import random
import threading
from contextlib import ExitStack

import pytest

import greenroom
from greenroom import RateLimit
from greenroom.handlers.concurrency.clock import Clock
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, wait_until
from support.delegating import child_tool


class Crowd:
    """A model that counts how many calls are inside it, on any threads."""

    def __init__(self):
        self.inside = self.most = 0
        self.lock, self.open = threading.Lock(), threading.Event()

    async def __call__(self, prompt):
        with self.lock:
            self.inside += 1
            self.most = max(self.most, self.inside)
        try:
            await asyncio.sleep(0.001)
            while not self.open.is_set():
                await asyncio.sleep(0.001)
            return "ok"
        finally:
            with self.lock:
                self.inside -= 1


@pytest.mark.parametrize("seed", range(3))
def test_runtimes_share_slots_and_cancels_lose_none(seed):
    limit, crowd, chance = RateLimit(concurrent=3), Crowd(), random.Random(seed)
    with ExitStack() as stack:
        runtimes = [stack.enter_context(greenroom.Runtime()) for _ in range(3)]
        agents = [chance.choice(runtimes).spawn(f"a{n}", llm=crowd, middleware=[limit]) for n in range(30)]
        for _ in range(2):
            crowd.open.clear()
            turns = [agent.send("hi") for agent in agents]
            wait_until(lambda: crowd.inside == 3)
            crowd.open.set()
            for turn in chance.sample(turns, 15):
                turn.cancel()
            assert sum(turn.result(PATIENCE).status == "done" for turn in turns) >= 15
    assert crowd.most == 3


def test_a_closed_runtime_and_a_failed_call_give_their_slots_back(rt):
    limit, stalled = RateLimit(concurrent=1), ScriptedModel(then=Fault())
    with greenroom.Runtime() as other:
        for name in "ab":
            other.spawn(name, llm=stalled, middleware=[limit]).send("hi")
        wait_until(lambda: stalled.prompts)
    agent = rt.spawn("a", llm=ScriptedModel(OSError(), "ok"), middleware=[limit])
    with pytest.raises(greenroom.ModelError):
        agent.chat("hi", timeout=PATIENCE)
    assert agent.chat("hi", timeout=PATIENCE).content == "ok"


def test_no_span_holds_more_starts_than_the_rate(rt, monkeypatch):
    now, starts = [1000.0], []

    async def jump(clock, when):
        now[0] = when

    async def model(prompt):
        starts.append(now[0])
        return "ok"

    monkeypatch.setattr(Clock, "now", lambda clock: now[0])
    monkeypatch.setattr(Clock, "sleep_until", jump)
    kind = rt.define("kind", llm=model, middleware=[RateLimit(2, 10)])
    for turn in [kind(str(number)).send("hi") for number in range(5)]:
        turn.result(PATIENCE)
    assert starts == [1000, 1000, 1010, 1010, 1020]


def test_a_call_that_waits_for_the_rate_can_be_cancelled(rt):
    model = ScriptedModel(then="ok")
    agent = rt.spawn("a", llm=model, middleware=[RateLimit(1, 3600)])
    agent.chat("one")
    turn = agent.send("two")
    wait_until(lambda: len(agent.history()) == 3)
    turn.cancel()
    assert (turn.result(PATIENCE).status, len(model.prompts)) == ("cancelled", 1)


def test_a_limit_on_tools_covers_those_it_names(rt):
    named, others = Crowd(), Crowd()

    async def search():
        return await named(None)

    async def look():
        return await others(None)

    model = ScriptedModel([call("search"), call("look")] * 4, "ok")
    turn = rt.spawn("a", llm=model, tools=[search, look], middleware=[RateLimit(concurrent=2, tools=["search"])]).send(
        "go"
    )
    wait_until(lambda: (named.inside, others.inside) == (2, 4))
    named.open.set()
    others.open.set()
    assert (turn.result(PATIENCE).content, named.most) == ("ok", 2)


def test_a_call_that_waits_for_a_person_or_a_child_holds_no_slot(rt):
    ran = []
    tools = {
        "gated": greenroom.tool(approval=True)(lambda: "done"),
        "curious": lambda: greenroom.interrupt("which?"),
        "helper": child_tool(
            "helper", llm=ScriptedModel(call("look"), "ok"), tools={"look": lambda: ran.append("child")}
        ),
        "look": lambda: ran.append("own"),
    }
    model = ScriptedModel([call("gated"), call("curious"), call("helper", task="go"), call("look")])
    middleware = [RateLimit(concurrent=1, tools=True), RateLimit(concurrent=1), RateLimit(99, tools=True)]
    reply = rt.spawn("a", llm=model, tools=tools, middleware=middleware).chat("go", timeout=PATIENCE)
    assert (len(reply.pending), sorted(ran)) == (2, ["child", "own"])
