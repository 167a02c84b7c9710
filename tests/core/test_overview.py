import asyncio
import random
import threading

import pytest
from pykka.messages import ProxyCall

import greenroom
from greenroom.testing import ScriptedModel, call
from support import wait_until


class Held:
    """A model that answers once it is released."""

    def __init__(self):
        self.began, self.release = threading.Event(), threading.Event()

    def __call__(self, prompt):
        self.began.set()
        self.release.wait()
        return "ok"


class Trail:
    def __init__(self, label, trail):
        self.label, self.trail = label, trail

    async def turn(self, turn, proceed):
        self.trail.append(self.label)
        return await proceed(turn)


def asker():
    return {"llm": ScriptedModel(call("ask"), "ok"), "tools": {"ask": lambda: greenroom.interrupt("?")}}


def states(summaries):
    return {summary.name: summary.state for summary in summaries}


def test_a_runtimes_subscriber_joins_running_turns_and_hears_each_event_once(rt):
    held, events, gone = Held(), [], []
    rt.subscribe(gone.append)
    turn = rt.spawn("early", llm=held).send("hi")
    wait_until(held.began.is_set)
    rt.subscribe(events.append)
    rt.subscribe(events.append)
    rt.unsubscribe(gone.append)
    held.release.set()
    turn.result()
    rt.spawn("late").chat("hi")
    wait_until(lambda: sum(event.type == "done" for event in events) >= 2)
    assert [event.agent for event in events if event.type == "done"] == ["early", "late"]
    assert "done" not in [event.type for event in gone]


def test_stats_count_agents_turns_waiting_messages_and_restarts(store):
    with greenroom.Runtime(store) as rt:
        held = Held()
        busy, frail = rt.spawn("busy", llm=held), rt.define("kind")("frail")
        turns = [busy.send("hi") for _ in range(3)]
        frail.ref.tell(ProxyCall(("no_such_method",), (), {}))
        wait_until(lambda: held.began.is_set() and frail.status().restarts)
        stats = rt.stats()
        assert (stats.agents, stats.running_turns, stats.mailbox_depth, stats.restarts) == (2, 1, 2, 1)
        held.release.set()
        turns[-1].result()
        frail.stop()
        wait_until(lambda: not rt.stats().running_turns)
        assert rt.stats().to_dict() | {"loop_lag": 0} == {
            "agents": 1, "running_turns": 0, "mailbox_depth": 0, "restarts": 1, "loop_lag": 0
        }  # fmt: skip
        assert stats.loop_lag > 0


def test_summaries_give_each_state(store):
    with greenroom.Runtime(store) as rt:
        held, support = Held(), rt.define("a/b")
        rt.spawn("new")
        support("1").chat("hi")
        rt.spawn("paused", **asker()).chat("hi")
        with pytest.raises(greenroom.ModelError):
            rt.spawn("failed", llm=ScriptedModel()).chat("hi")
        rt.spawn("busy", llm=held).send("hi")
        wait_until(held.began.is_set)
        found = rt.summaries()
        held.release.set()
        assert states(found) == {
            "a%2Fb/1": "idle", "busy": "thinking", "failed": "error", "new": "idle", "paused": "paused"
        }  # fmt: skip
        assert [summary.kind for summary in found] == ["a/b", None, None, None, None]
        assert rt.kinds() == asyncio.run(rt.aio.kinds()) == {"a/b": support}


def test_a_sub_agent_that_waits_for_an_answer_is_listed_as_paused(durable_store):
    def parent_of(**children):
        calls = {"tool_calls": [{"name": name, "arguments": {"task": "x"}} for name in children]}
        tools = [greenroom.SubAgent(options, name=name) for name, options in children.items()]
        return {"llm": ScriptedModel(calls, "ok"), "tools": tools}

    with greenroom.Runtime(durable_store) as rt:
        rt.spawn("top", **parent_of(middle=parent_of(inner=asker()), done={"llm": ScriptedModel("ok")})).chat("hi")
        found = rt.summaries()
        roles = {name.rpartition("~")[2].partition(".")[0]: state for name, state in states(found).items()}
        assert roles == {"top": "paused", "middle": "paused", "inner": "paused", "done": "idle"}
        assert [rt.summaries(after=each.name, limit=1)[0] for each in found[:-1]] == found[1:]


def test_pages_cover_stored_and_running_agents_once_and_start_nothing(durable_store):
    seeded = random.Random(8)
    names = sorted({"".join(seeded.choices("ab\0é", k=seeded.randint(1, 3))) for _ in range(25)})
    expected = {name: seeded.choice(["idle", "paused"]) for name in names}
    with greenroom.Runtime(durable_store) as writer, greenroom.Runtime(durable_store) as rt:
        for name, state in expected.items():
            writer.spawn(name, **(asker() if state == "paused" else {})).chat("hi")
        held = Held()
        writer.spawn("bc", llm=held).send("hi")
        wait_until(held.began.is_set)
        rt.spawn("ac")
        expected |= {"ac": "idle", "bc": "thinking"}
        for prefix, limit in [("", 1), ("", 4), ("a", 2), ("é", 100), ("c", 1)]:
            found = []
            while page := rt.summaries(prefix, found[-1].name if found else None, limit):
                assert len(page) <= limit
                found += page
            assert [(s.name, s.state) for s in found] == sorted(i for i in expected.items() if i[0].startswith(prefix))
        held.release.set()
        assert rt.stats().agents == 1
        assert [agent.name for agent in rt.agents(after=names[0], limit=3)] == sorted(expected)[1:4]


@pytest.mark.parametrize("given", [{"prefix": None}, {"prefix": "\ud800"}, {"after": 1}, {"limit": 0}, {"limit": "1"}])
def test_a_bad_page_is_named(rt, given):
    with pytest.raises(greenroom.UsageError, match=next(iter(given))):
        rt.summaries(**given)


def test_a_runtimes_middleware_is_outermost_and_survives_configure():
    trail = []
    outer = Trail("runtime", trail)
    with greenroom.Runtime(middleware=[outer]) as rt:
        agent = rt.define("kind", middleware=[Trail("own", trail)])("1")
        agent.chat("hi")
        for middleware in ([Trail("other", trail), outer], None):
            agent.configure(middleware=middleware)
            agent.chat("hi")
        agent.fork("copy").chat("hi")
        with pytest.raises(greenroom.UsageError, match="no option"):
            agent.configure(runtime_middleware=None)
    assert trail == ["runtime", "own", "runtime", "other", "runtime", "runtime"]


def test_a_runtimes_middleware_reaches_children_at_any_depth():
    def delegating(options):
        return {"llm": ScriptedModel(call("sub", task="go"), "ok"), "tools": {"sub": greenroom.SubAgent(options)}}

    trail = []
    with greenroom.Runtime(middleware=[Trail("runtime", trail)]) as rt:
        rt.spawn("boss", **delegating(delegating({"llm": ScriptedModel("ok")}))).chat("hi")
    assert trail == ["runtime"] * 3


@pytest.mark.parametrize("middleware", [greenroom.Retry(), [object()]])
def test_a_runtime_refuses_what_is_not_a_list_of_middleware(middleware):
    with pytest.raises(greenroom.UsageError, match="middleware is"):
        greenroom.Runtime(middleware=middleware)
