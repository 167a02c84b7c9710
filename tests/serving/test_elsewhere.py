"""A client of one process, and a turn that another runs."""

import time

import pytest

import greenroom
from greenroom.actors.sharing import watches
from greenroom.actors.stores import to_store
from greenroom.server import Access, elsewhere
from support import wait_until
from support.serving import attached, get, populate, post, serving, text_of
from support.sharing import Spy

STOPPED = {"type": "gap", "reason": "elsewhere", "state": "idle"}


def types_of(events):
    return {event["type"] for event in events}


@pytest.fixture
def stores(request, tmp_path):
    return [Spy(to_store(tmp_path / "shared.db"), notifies=getattr(request, "param", True)) for _ in range(2)]


@pytest.fixture
def runtimes(stores):
    with greenroom.Runtime(stores[0]) as one, greenroom.Runtime(stores[1]) as two:
        model, _ = populate(one), populate(two)
        yield one, two, model


@pytest.fixture
def pair(runtimes):
    one, two, model = runtimes
    with serving(one) as runner, serving(two) as other:
        yield runner, other, model


def test_any_process_streams_a_turn_from_its_start(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        model, _ = populate(one), populate(two)
        with serving(one) as runner, serving(two) as other, attached(runner, "support/1") as local:
            post(runner, "send", "support/1", message="hold")
            expected = local.until("chunk")
            with attached(other, "support/1") as late:
                seen = late.until("chunk")
                model.go.set()
                seen += late.until("done")
            expected += local.until("done")
    assert (seen[0]["state"], text_of(seen), seen[1:]) == ("thinking", "before after", expected[1:])


def test_turns_here_and_elsewhere_come_in_one_stream_with_no_gap(pair):
    with attached(pair[1], "support/1") as stream:
        for number in range(6):
            post(pair[number % 2], "chat", "support/1", message=f"m{number}")
            seen = stream.until("done")
            assert text_of(seen).endswith(f"[m{number}]") and not {"gap", "elsewhere"} & types_of(seen)


def test_a_change_between_turns_elsewhere_is_a_gap(runtimes, pair):
    post(pair[0], "chat", "support/1", message="one")
    with attached(pair[1], "support/1") as stream:
        stream.until("attached")
        runtimes[0].get("support/1").clear_history()
        assert stream.until("gap") == [STOPPED]


def test_a_client_is_told_when_the_start_of_a_turn_was_not_kept(runtimes):
    one, two, model = runtimes
    events = iter(one.kinds()["support"]("1").chat_stream("hold"))
    next(event for event in events if event.type == "chunk")
    with serving(two) as other, attached(other, "support/1") as stream:
        stream.until("attached")
        wait_until(lambda: one._registry.ports.audience.watches("support/1"))
        model.go.set()
        seen = stream.until("done")
    assert [event["type"] for event in seen[:2]] == ["gap", "chunk"]


def test_a_lost_notification_is_a_gap(stores, pair):
    runner, other, model = pair
    with attached(other, "support/1") as stream:
        stream.until("attached")
        wait_until(lambda: stores[0].heard)
        stores[1].loses = b"before"
        post(runner, "send", "support/1", message="hold")
        wait_until(lambda: stores[1].loses is None)
        model.go.set()
        seen = stream.until("done")
    assert ("gap" in types_of(seen), text_of(seen)) == (True, "after")


def test_a_tenant_streams_its_own_from_other_processes_and_nobody_elses_are_sent(runtimes, stores):
    one, two, _ = runtimes
    with serving(two, lambda _: Access(tenant="a", kinds=["support"])) as other, attached(other) as stream:
        stream.until("attached")
        wait_until(lambda: one._registry.ports.audience.watches("support/a:1"))
        for key, text in ("b:1", "theirs"), ("a:1", "ours"):
            one.kinds()["support"](key).chat(text)
        assert text_of(stream.until("done")).endswith("[ours]")
    assert b"theirs" not in b"".join(stores[1].heard)


def test_a_tenants_questions_are_found_without_reading_the_others(runtimes, stores):
    one, two, _ = runtimes
    asked = [one.kinds()["support"](key).chat('call pay {"amount": 1}').pending[0].id for key in ("a:1", "ab:1", "a:2")]
    with serving(two, lambda _: Access(tenant="a", kinds=["support"])) as other:
        assert [question["id"] for question in get(other, "questions").json()["questions"]] == asked[::2]
    assert stores[1].rows_read["pending"] == 2


def test_an_idle_stream_reads_nothing_and_one_that_has_left_is_sent_nothing(runtimes, stores, pair, monkeypatch):
    monkeypatch.setattr(elsewhere, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(watches, "_LINGER_SECONDS", 0.02)
    runner, other, _ = pair
    post(other, "chat", "support/1", message="one")
    with attached(other, "support/1") as stream:
        stream.until("attached")
        time.sleep(0.3)
        before = stores[1].journal_reads
        time.sleep(0.2)
        assert stores[1].journal_reads == before
    wait_until(lambda: not runtimes[0]._registry.ports.audience.watches("support/1"))
    stores[0].sent.clear()
    post(runner, "chat", "support/1", message="two")
    assert stores[0].sent == []


@pytest.mark.parametrize("stores", [False], indirect=True)
def test_without_notifications_a_client_is_told_that_a_turn_runs_elsewhere_and_when_it_stops(pair, monkeypatch):
    monkeypatch.setattr(elsewhere, "_POLL_SECONDS", 0.02)
    runner, other, model = pair
    with attached(other, "support/1") as early:
        early.until("attached")
        last_id = post(runner, "send", "support/1", message="hold").json()["last_event_id"]
        assert [event["type"] for event in early.until("elsewhere")] == ["elsewhere"]
        with attached(other, "support/1", last_id) as late:
            first, told, gap = late.until("gap")
            assert (first["state"], told["type"], gap["reason"]) == ("thinking", "elsewhere", "unknown_id")
            model.go.set()
            assert early.until("gap") == late.until("gap") == [STOPPED]
        post(runner, "chat", "support/1", message="short")
        assert early.until("gap")[-1] == STOPPED
