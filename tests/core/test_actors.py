"""Agents as Pykka actors: names, mailboxes, supervision and shutdown."""

import asyncio
import gc
import threading

import pykka
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pykka.messages import ProxyCall

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until


def crash(agent):
    """A told message whose handling raises, which would kill an ordinary Pykka actor."""
    agent.ref.tell(ProxyCall(("no_such_method",), (), {}))


def test_the_ref_is_a_real_pykka_ref(rt):
    agent = rt.spawn("a", llm=ScriptedModel("one", "two", "three"))
    ref = agent.ref
    assert isinstance(ref, pykka.ActorRef)
    assert issubclass(ref.actor_class, pykka.Actor)
    assert pykka.ActorRegistry.get_by_urn(ref.actor_urn) is ref
    ref.tell("hi")
    assert ref.ask("hi").content == "two"
    assert ref.ask("hi", block=False).map(lambda reply: reply.content).get() == "three"
    assert ref.proxy().name.get() == "a"
    assert ref.stop() is True
    assert not ref.is_alive()
    assert pykka.ActorRegistry.get_by_urn(ref.actor_urn) is None
    with pytest.raises(pykka.ActorDeadError):
        ref.tell("hi")
    with pytest.raises(greenroom.AgentStopped):
        agent.chat("hi")
    with pytest.raises(greenroom.AgentNotFound):
        rt.get("a")


def test_ask_times_out_with_pykkas_error(rt):
    with pytest.raises(pykka.Timeout):
        rt.spawn("a", llm=ScriptedModel(Fault())).ref.ask("hi", timeout=0.01)


def test_awaiting_asks_does_not_block_the_loop(rt):
    together = threading.Barrier(2, timeout=PATIENCE)
    refs = [rt.spawn(name, llm=lambda prompt: str(together.wait())).ref for name in "ab"]

    async def ask(ref):
        return (await ref.ask("hi", block=False)).content

    async def both():
        return await asyncio.gather(*map(ask, refs))

    assert sorted(asyncio.run(both())) == ["0", "1"]


def test_names(rt):
    alice = rt.spawn("alice")
    assert rt.get("alice") == alice
    with pytest.raises(greenroom.AgentExists):
        rt.spawn("alice")
    with pytest.raises(greenroom.UsageError):
        rt.spawn("")
    support = rt.define("support")
    assert support("ticket-17") == support("ticket-17") == rt.get("support/ticket-17")
    assert [agent.name for agent in rt.agents()] == ["alice", "support/ticket-17"]


PARTS = st.text("a/%~2F5", min_size=1, max_size=4)


@given(st.sets(st.tuples(PARTS, PARTS), max_size=30))
def test_different_kinds_and_keys_never_share_a_conversation(pairs):
    with greenroom.Runtime() as rt:
        kinds = {kind: rt.define(kind) for kind in {kind for kind, _ in pairs}}
        assert len({kinds[kind](key).name for kind, key in pairs}) == len(pairs)


def test_a_stopped_name_continues_its_conversation_and_its_seq(rt):
    first = rt.spawn("a", llm=ScriptedModel("one"))
    *_, last = first.chat_stream("hi")
    first.stop()
    second = rt.spawn("a", llm=lambda prompt: str(len(prompt["messages"])))
    events = list(second.chat_stream("again"))
    assert events[0].seq == last.seq + 1
    assert events[-2].reply.content == "3"


def test_the_mailbox_is_bounded_and_a_full_one_can_still_be_cancelled(rt):
    agent = rt.spawn("a", llm=ScriptedModel(then=Fault()), limits=greenroom.Limits(mailbox=3))
    for _ in range(3):
        agent.send("hi").accepted.result()
    with pytest.raises(greenroom.MailboxFull):
        agent.send("hi")
    with pytest.raises(greenroom.MailboxFull):
        agent.ref.tell("hi")
    assert agent.cancel() is True


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_every_waiting_caller_gets_an_answer_at_shutdown(rt, ending):
    finals = []
    agent = rt.spawn("a", llm=ScriptedModel(then=Fault()), subscribers=[finals.append])
    turns = [agent.send("hi") for _ in range(5)]
    turns[-1].accepted.result()
    agent.stop() if ending == "stop" else rt.close()
    for turn in turns:
        with pytest.raises(greenroom.AgentStopped):
            turn.result(PATIENCE)
    wait_until(lambda: sum(event.type == "failed" for event in finals) == 5)


def test_close_can_wait_for_running_turns(rt):
    turn = rt.spawn("a", llm=ScriptedModel([Fault(delay=0.05), "late"])).send("hi")
    rt.close(drain=PATIENCE)
    assert turn.result().content == "late"
    with pytest.raises(greenroom.AgentStopped):
        rt.spawn("b")


def test_a_crashed_agent_is_rebuilt_with_its_history(rt):
    events = []
    model = ScriptedModel("one", ["partial", Fault()], "three")
    agent = rt.spawn("a", llm=model, subscribers=[events.append])
    agent.chat("first")
    running, waiting = agent.send("second"), agent.send("third")
    waiting.accepted.result()
    wait_until(lambda: len(model.prompts) == 2)
    crash(agent)
    with pytest.raises(greenroom.AgentCrashed):
        running.result()
    assert waiting.result().content == "three"
    assert [content for _, content in said(agent)] == ["first", "one", "second", "third", "three"]
    assert (agent.status().restarts, rt.get("a"), agent.ref.is_alive()) == (1, agent, True)
    wait_until(
        lambda: [event.type for event in events if event.type in ("done", "failed")] == ["done", "failed", "done"]
    )
    assert [event.seq for event in events] == sorted({event.seq for event in events})


def test_an_agent_that_keeps_crashing_is_stopped(rt):
    agent = rt.spawn("a", limits=greenroom.Limits(restarts=2))
    for _ in range(2):
        crash(agent)
        assert agent.chat("hi").status == "done"
    crash(agent)
    wait_until(lambda: not agent.ref.is_alive())
    with pytest.raises(greenroom.AgentStopped, match="crashed 3 times"):
        agent.chat("hi")


def test_a_tool_can_read_its_own_agent_but_not_wait_for_it(rt):
    tools = {"read": lambda: len(agent.history()), "talk": lambda: agent.chat("hi"), "ask": lambda: agent.ref.ask("hi")}
    agent = rt.spawn("a", llm=ScriptedModel([call("read"), call("talk"), call("ask")], then="ok"), tools=tools)
    agent.chat("go")
    read, talked, asked = (content for role, content in said(agent) if role == "tool")
    assert read == "2"
    assert talked.startswith("Deadlock")
    assert asked.startswith("Deadlock")


def test_a_tool_can_stop_its_own_agent(rt):
    agent = rt.spawn("a", llm=ScriptedModel(call("quit")), tools={"quit": lambda: agent.stop()})
    with pytest.raises(greenroom.AgentStopped):
        agent.chat("go", timeout=PATIENCE)


def test_agents_that_wait_for_each_other_get_an_error(rt):
    def relay(prompt):
        last = prompt["messages"][-1]
        return last["content"] if last["role"] == "tool" else call("ask")

    a = rt.spawn("a", llm=relay, tools={"ask": lambda: b.chat("hi").content})
    b = rt.spawn("b", llm=relay, tools={"ask": lambda: a.chat("hi").content})
    assert "b → a → b" in a.chat("go", timeout=PATIENCE).content


def test_threads_are_capped_and_the_excess_waits():
    running, most, lock = set(), [0], threading.Lock()

    def llm(prompt):
        with lock:
            running.add(threading.get_ident())
            most[0] = max(most[0], len(running))
        threading.Event().wait(0.002)
        running.discard(threading.get_ident())
        return "ok"

    with greenroom.Runtime(threads=4) as rt:
        turns = [rt.spawn(str(n), llm=llm).send("hi") for n in range(100)]
        assert all(turn.result().content == "ok" for turn in turns)
    assert most[0] <= 4


def test_a_thread_that_waits_on_the_runtime_does_not_count():
    with greenroom.Runtime(threads=1) as rt:
        agent = rt.spawn("0", llm=lambda prompt: "bottom")
        for n in range(1, 6):
            agent = rt.spawn(str(n), llm=lambda prompt, below=agent: below.chat("hi").content)
        assert agent.chat("hi", timeout=PATIENCE).content == "bottom"


def test_turns_that_lose_their_context_are_replayed_and_repeat_nothing():
    async def scenario():
        ran, release = [], asyncio.Event()

        async def work(context: greenroom.ToolContext):
            ran.append(context.agent)
            if len(ran) == 300:
                release.set()
            await release.wait()

        async def llm(prompt):
            return call("work") if len(prompt["messages"]) == 1 else str(len(prompt["messages"]))

        async with greenroom.Runtime() as rt:
            kind = rt.define("k", llm=llm, tools=[work])
            replies = await asyncio.gather(*(kind(str(n)).aio.chat("go") for n in range(300)))
        assert {reply.content for reply in replies} == {"3"}
        assert len(ran) == len(set(ran)) == 300

    asyncio.run(scenario())


def test_idle_agents_of_a_kind_leave_memory_and_wake_by_name(tmp_path):
    async def llm(prompt):
        return str(len(prompt["messages"]))

    with greenroom.Runtime(tmp_path / "agents.db") as rt:
        kind = rt.define("k", llm=llm)
        held = kind("held")
        held.chat("hi")
        actor_class = held.ref.actor_class
        for first in range(0, 1500, 100):
            for turn in [kind(str(n)).send("hi") for n in range(first, first + 100)]:
                turn.result()
        gc.collect()
        assert sum(type(item) is actor_class and item.name.startswith("k/") for item in gc.get_objects()) < 1100
        assert kind("0").chat("again").content == held.chat("again").content == "3"
