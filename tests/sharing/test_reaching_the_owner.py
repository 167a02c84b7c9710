"""Calls to an agent whose turn runs in another runtime."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import greenroom
from greenroom.actors.journal.journal import Journal
from greenroom.actors.runtime import registry
from greenroom.actors.sharing import leases
from greenroom.actors.stores import to_store
from support import PATIENCE, said, wait_until
from support.durable import payer, rows
from support.sharing import Gate


@pytest.fixture(autouse=True)
def patient_leases(monkeypatch):
    """A loaded machine must not pass for a dead owner."""
    monkeypatch.setattr(leases, "_SILENCE_SECONDS", PATIENCE)


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture
def pair(durable_store, gate):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        yield one.spawn("a", **gate.options("one")), two.spawn("a", **gate.options("two"))


def test_cancel_stops_the_running_turn(pair, gate):
    owner, other = pair
    turn = gate.hold(owner)
    assert other.cancel()
    assert turn.result().status == "cancelled"
    assert other.chat("next").content == "two: hold next"


def test_a_correction_lands_before_the_next_model_call_and_a_follow_up_after_it(pair, gate):
    owner, other = pair
    turn = gate.hold(owner)
    later, correction = other.follow_up("later"), other.steer("correction")
    gate.opened.set()
    assert turn.result() == correction.result() == later.result()
    assert [text for _, text in said(other)[2:]] == [
        "held",
        "correction",
        "one: hold correction",
        "later",
        "one: hold correction later",
    ]


def test_messages_are_accepted_during_a_turn_and_each_runs_where_its_caller_is(pair, gate, durable_store):
    owner, other = pair
    gate.hold(owner)
    stream = other.chat_stream("b")
    wait_until(lambda: other.status().queued == 1)
    turns = []
    for agent, text in (owner, "c"), (other, "d"):
        turns.append(agent.send(text))
        turns[-1].accepted.get(timeout=PATIENCE)
    gate.opened.set()
    assert "".join(event.delta for event in stream if event.type == "chunk") == "two: hold b"
    assert [turn.result().content for turn in turns] == ["one: hold b c", "two: hold b c d"]
    assert rows(durable_store, "inbox", "open") == []


def test_a_waiting_message_can_be_cancelled_and_one_key_runs_once(pair, gate):
    owner, other = pair
    gate.hold(owner)
    unwanted, twins = other.send("unwanted"), [agent.send("twin", key="k") for agent in (other, owner, other)]
    unwanted.cancel()
    assert unwanted.result(PATIENCE).status == "cancelled"
    gate.opened.set()
    assert len({turn.result().id for turn in twins}) == 1
    assert [text for role, text in said(other) if role == "user"] == ["hold", "twin"]


def test_a_message_does_not_overtake_a_change_that_was_asked_for_before_it(pair, gate):
    owner, other = pair
    gate.hold(owner)
    with ThreadPoolExecutor() as pool:
        cleared = pool.submit(other.clear_history)
        wait_until(other._actor.waiting)
        turn = other.send("fresh")
        gate.opened.set()
        cleared.result()
    assert turn.result().content == "two: fresh"


def test_an_owner_that_never_rests_does_not_starve_another(pair):
    owner, other = pair
    enough = threading.Event()

    def keep_busy():
        ahead = owner.send("x")
        while not enough.is_set():
            behind, ahead = ahead, owner.send("x")
            behind.result()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            wait_until(lambda: other.status().message_count)
            assert [other.chat("me", timeout=PATIENCE).content[:3] for _ in range(3)] == ["two"] * 3
        finally:
            enough.set()
        busy.result()


@pytest.mark.parametrize("leaves", ["stop", "close"])
def test_an_accepted_message_runs_elsewhere_when_its_sender_has_left(durable_store, gate, leaves):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        owner, other = one.spawn("a", **gate.options("one")), two.spawn("a", **gate.options("two"))
        gate.hold(owner)
        other.send("orphan").accepted.get(timeout=PATIENCE)
        other.stop() if leaves == "stop" else two.close()
        gate.opened.set()
        assert owner.chat("last", timeout=PATIENCE / 2).content == "one: hold orphan last"


def test_a_caller_behind_a_paused_turn_hears_when_another_runtime_goes_on(durable_store):
    paid = []
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        asker, answerer = one.spawn("a", **payer(paid)), two.spawn("a", **payer(paid))
        question = asker.chat("go").pending[0]
        assert rows(durable_store, "open") == []
        behind = asker.follow_up("and then?")
        reply = answerer.approve(question.id)
        assert (behind.result(PATIENCE), paid) == (reply, [5])


def test_losing_the_race_for_an_idle_agent_does_not_load_its_conversation_again(pair, monkeypatch):
    loads, catch_up = [], Journal.catch_up

    async def counted(journal, store):
        loads.append(not journal.position)
        await catch_up(journal, store)

    for agent in (*pair, *pair):
        agent.chat("warm")
    monkeypatch.setattr(Journal, "catch_up", counted)
    for _ in range(15):
        for turn in [agent.send("race") for agent in pair]:
            turn.result()
    assert loads and not any(loads)


def test_deleting_an_agent_fails_those_who_wait_for_it_and_leaves_no_letter(pair, gate, durable_store):
    owner, other = pair
    gate.hold(owner)
    turn = other.send("secret")
    turn.accepted.get(timeout=PATIENCE)
    with greenroom.Runtime(durable_store) as rt:
        rt.get("a").delete()
    with pytest.raises(greenroom.AgentStopped):
        turn.result(PATIENCE)
    assert rows(durable_store, "inbox", "agents") == []


def test_a_runtime_that_is_alone_reads_nothing_for_a_turn(tmp_path, monkeypatch):
    async def no_sweep(registry, ports):
        pass

    monkeypatch.setattr(registry, "sweep", no_sweep)
    store, used = to_store(tmp_path / "store.db"), []

    def counted(name, method):
        return lambda *arguments: used.append(name) or method(*arguments)

    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a")
        agent.chat("first")
        for name in "get", "scan", "read":
            monkeypatch.setattr(store, name, counted(name, getattr(store, name)))
        for turn in [agent.send("queued") for _ in range(5)]:
            turn.result()
        agent.chat("alone")
        assert used == []
