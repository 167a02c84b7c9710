"""With every poll switched off, whatever crosses between runtimes has come by a notification."""

import asyncio
import threading

import pytest

import greenroom
from greenroom.actors.agent.messages import Poke
from greenroom.actors.runtime import ports
from greenroom.actors.sharing import sweeper, watches
from greenroom.actors.stores import to_store
from support import PATIENCE, said, wait_until
from support.durable import payer
from support.serving import Model
from support.sharing import Gate, Spy
from support.storage import KEY


@pytest.fixture(autouse=True)
def no_polling(monkeypatch):
    monkeypatch.setattr(sweeper, "BEAT_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(ports, "_SAFETY_POLL_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(watches, "_LAST_EVENTS_SECONDS", 10 * PATIENCE)


def listening(runtime, **options):
    """An agent of a runtime that hears the others."""
    agent = runtime.spawn("a", **options)
    wait_until(lambda: runtime._registry.ports.channel.is_live)
    return agent


@pytest.fixture
def runtimes(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        yield one, two


@pytest.mark.parametrize("key", [None, pytest.param(KEY, marks=pytest.mark.slow)], ids=["plain", "encrypted"])
def test_a_message_and_a_cancel_reach_the_owner_and_their_outcomes_come_back(durable_store, key):
    gate = Gate()
    with greenroom.Runtime(durable_store, key=key) as one, greenroom.Runtime(durable_store, key=key) as two:
        owner, other = listening(one, **gate.options("one")), listening(two, **gate.options("two"))
        held, queued = gate.hold(owner), other.send("next")
        queued.accepted.get(timeout=PATIENCE)
        assert other.cancel()
        gate.opened.set()
        assert (held.result().status, queued.result(PATIENCE).content) == ("cancelled", "two: hold next")


def test_an_answer_from_a_runtime_without_the_code_is_acted_on(runtimes):
    paid = []
    question = listening(runtimes[0], **payer(paid)).chat("go").pending[0]
    runtimes[1].get("a").approve(question.id)
    assert wait_until(lambda: paid) == [5]


def test_a_runtime_that_answers_and_has_the_code_goes_on_itself(runtimes):
    paid = [], []
    asker, answerer = (listening(runtime, **payer(each)) for runtime, each in zip(runtimes, paid, strict=True))
    question = asker.chat("go").pending[0]
    assert asker.status().state == "paused"  # It answers once the agent has come to rest.
    assert (answerer.approve(question.id).content, paid) == ("paid 5", ([], [5]))


def test_a_caller_behind_a_paused_turn_hears_of_its_end(runtimes):
    paid = []
    asker, answerer = (listening(runtime, **payer(paid)) for runtime in runtimes)
    question = asker.chat("go").pending[0]
    behind = asker.follow_up("and then?")
    reply = answerer.approve(question.id)
    assert (behind.result(PATIENCE), paid) == (reply, [5])


def test_a_stream_gets_the_chunks_of_its_turn_from_another_runtime(runtimes):
    model, began = Model(), threading.Event()
    owner = listening(runtimes[0], llm=model, subscribers=[lambda event: event.type == "chunk" and began.set()])
    other = listening(runtimes[1], llm=model)
    owner.send("hold", key="k")
    assert began.wait(PATIENCE)
    stream = other.chat_stream("hold", key="k")
    wait_until(lambda: runtimes[0]._registry.ports.audience.watches("a"))
    model.go.set()
    chunk, done = (event for event in stream if event.type != "status")
    assert (chunk.delta, done.reply.content) == ("after", "before after")


def test_a_stream_gets_its_last_chunks_though_a_reading_finds_the_end_first(tmp_path):
    class Late(Spy):
        async def listen(self, address):
            async for payload in super().listen(address):
                if model.go.is_set():
                    await asyncio.sleep(0.02)
                    other._actor.send(Poke())
                    await asyncio.sleep(0.02)
                yield payload

    model, began, path = Model(), threading.Event(), tmp_path / "store.db"
    with greenroom.Runtime(path) as one, greenroom.Runtime(Late(to_store(path))) as two:
        owner = listening(one, llm=model, subscribers=[lambda event: event.type == "chunk" and began.set()])
        other = listening(two, llm=model)
        owner.send("hold", key="k")
        assert began.wait(PATIENCE)
        stream = other.chat_stream("hold", key="k")
        wait_until(lambda: one._registry.ports.audience.watches("a"))
        model.go.set()
        assert [event.type for event in stream if event.type != "status"] == ["chunk", "done"]


def test_the_turn_of_a_runtime_that_closes_goes_on_in_another(runtimes):
    gate = Gate()
    owner, other = (listening(runtime, **gate.options(name)) for runtime, name in zip(runtimes, "12", strict=True))
    other.status()
    gate.hold(owner)
    runtimes[0].close()
    gate.opened.set()
    wait_until(lambda: other._actor.journal and other._actor.journal.conversation.last)
    assert said(other)[-1] == ("assistant", "2: hold")


def test_turns_that_nobody_elsewhere_watches_send_nothing(tmp_path):
    spy = Spy(to_store(tmp_path / "store.db"))
    with greenroom.Runtime(spy) as one, greenroom.Runtime(tmp_path / "store.db") as two:
        agent, _ = listening(one, llm=Model()), listening(two)
        agent.chat("first")
        spy.sent.clear()
        assert len(list(agent.chat_stream("flood 20"))) > 20
        assert spy.sent == []
