"""Shards that die, and shards that are added and removed."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, said, wait_until
from support.clusters import name_on, process_id

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.slow]


def text_of(events):
    """What a reader that obeys `retry` shows."""
    text = ""
    for event in events:
        text = "" if event.type == "retry" else text + event.delta if event.type == "chunk" else text
    return text


def test_every_kind_of_call_outlives_its_shard_and_runs_once(rt, notes):
    """One death for them all, since a shard takes a second to start."""

    def hold(label):
        notes.add(label)
        notes.wait_for("restarted")

    def spawn(stem, **options):
        return rt.spawn(name_on(rt, 0, stem), **options)

    def streaming(prompt):
        yield "one "
        hold("streaming")
        yield "two"

    @greenroom.tool(approval=True)
    def pay():
        notes.add("paid")

    def paying(prompt):
        return call("pay") if len(prompt["messages"]) == 1 else hold("approved") or "thanks"

    def answering(prompt):
        hold("answering")
        return "answer"

    def ending_unheard(prompt):
        notes.wait_for("deaf")
        text = prompt["messages"][-1]["content"]
        if text == "fail":
            raise ValueError(text)
        return call("pay") if text == "pause" else text

    def stop_listening():
        """The caller's loop is held, so what the shard has to tell dies with it."""
        notes.add("deaf")
        notes.wait_for("killed")

    probe = spawn("probe")
    probe.configure(llm=process_id)
    process = int(probe.chat("where?").content)
    heard, streamed, unsent = [], [], []
    reader = spawn("reader", llm=streaming, subscribers=[heard.append])
    payer = spawn("payer", llm=paying, tools=[pay])
    steered = spawn("steered", llm=answering)
    cut = spawn(
        "cut", llm=ScriptedModel(call("charge"), "ok", by_prompt=True), tools={"charge": lambda: hold("charging")}
    )
    quiet = spawn("quiet", llm=ending_unheard, tools=[process_id], subscribers=[unsent.append])
    quiet.add_tools(pay)
    [question] = payer.chat("pay").pending

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: [streamed.append(event) for event in reader.chat_stream("hi")])
        approving = pool.submit(payer.approve, question.id, by="ana")
        first, charge = steered.send("first"), cut.send("charge")
        notes.wait_for("answering")
        steering, second = steered.steer("left"), steered.send("second")
        clearing = pool.submit(cut.clear_history)
        wait_until(lambda: {"streaming", "approved", "charging"} <= set(notes.read()))
        wait_until(lambda: text_of(streamed) == text_of(heard) == "one ")
        quiet_turns = [quiet.send(text) for text in ("one", "two", "fail", "pause")]
        quiet_turns[-1].accepted.result(PATIENCE)
        link = rt._fleet._links[0]
        wait_until(lambda: any(each.was_sent and not each.repeatable for each in list(link._calls.values())))
        rt._fleet.ports.loop.soon(stop_listening)
        with greenroom.Runtime(rt._shard_settings.store) as onlooker:
            wait_until(lambda: onlooker.get(quiet.name).status().state == "paused")
        os.kill(process, signal.SIGKILL)
        notes.add("killed")
        assert int(probe.chat("and now?").content) != process
        notes.add("restarted")
        reading.result(PATIENCE)
        assert approving.result(PATIENCE).content == "thanks"
        with pytest.raises(greenroom.AgentCrashed, match="may or may not"):
            clearing.result(PATIENCE)

    wait_until(lambda: any(event.type == "done" for event in heard))
    for events in streamed, heard:
        assert "retry" in [event.type for event in events]
        assert text_of(events) == "one two"
        assert all(before.seq < after.seq for before, after in pairwise(events))
    paused = quiet_turns[-1].result(PATIENCE)
    wait_until(lambda: any(event.type == "done" and event.turn == quiet_turns[-1].id for event in unsent))
    finals = [event for event in unsent if event.type in ("done", "failed")]
    assert [event.turn for event in finals] == [turn.id for turn in quiet_turns]
    assert [finals[0].reply, finals[1].reply] == [turn.result(PATIENCE) for turn in quiet_turns[:2]]
    assert (finals[2].error, finals[3].reply.pending) == ("ModelError", paused.pending)
    assert [turn.result(PATIENCE).content for turn in (first, steering, second, charge)] == [*["answer"] * 3, "ok"]
    assert [text for role, text in said(steered) if role == "user"] == ["first", "left", "second"]
    assert notes.read().count("paid") == notes.read().count("charging") == 1
    assert "unknown" in said(cut)[2][1]
    with pytest.raises(greenroom.AlreadyDecided):
        payer.approve(question.id, by="ana")
    assert quiet.approve(paused.pending[0].id).status == "done"
    assert notes.read().count("paid") == 2
    wait_until(lambda: unsent[-1].type == "status" and unsent[-1].state == "idle")
    assert all(before.seq < after.seq for before, after in pairwise(unsent))


def test_agents_move_with_their_history_and_open_turns_when_shards_are_removed_and_added(rt, notes):
    def slow(prompt):
        yield process_id(prompt)
        notes.wait_for("moved")

    stays, moves = (rt.spawn(name_on(rt, shard), llm=process_id) for shard in (0, 1))
    heard = []
    busy = rt.spawn(name_on(rt, 1, "busy"), llm=slow, subscribers=[heard.append])
    kept, removed = stays.chat("1").content, moves.chat("1").content
    turns = [busy.send("a"), busy.send("b")]
    wait_until(lambda: text_of(heard) == removed)
    try:
        rt.resize(1, drain=0)
        notes.add("moved")
        assert [turn.result(PATIENCE).content for turn in turns] == [kept, kept]
        assert (rt.shards, moves.chat("2").content) == (1, kept)
    finally:
        rt.resize(2)
    wait_until(lambda: sum(event.type == "done" for event in heard) == 2)
    assert text_of(heard) == kept * 2
    assert all(before.seq < after.seq for before, after in pairwise(heard))
    assert stays.chat("2").content == kept
    assert moves.chat("3").content not in (kept, removed)
    assert [text for role, text in said(moves) + said(busy) if role == "user"] == ["1", "2", "3", "a", "b"]


def test_closing_answers_waiting_callers_and_leaves_their_turns_in_the_store(local_ray, tmp_path, notes):
    def stuck(prompt):
        notes.add("began")
        notes.wait_for("never")

    with greenroom.Cluster(store=tmp_path / "agents.db", shards=1, key="k" * 32) as cluster:
        agent = cluster.spawn("a", llm=stuck)
        turn = agent.send("hi", key="first")
        notes.wait_for("began")
    for late in turn.result, agent.history, lambda: cluster.spawn("b"):
        with pytest.raises(greenroom.AgentStopped):
            late()
    with greenroom.Runtime(tmp_path / "agents.db", key="k" * 32) as runtime:
        agent = runtime.spawn("a", llm=lambda prompt: "later")
        assert agent.chat("hi", key="first").content == "later"
        assert len(agent.history()) == 2
