"""Forking, going back, and deleting."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.actors.stores import MemoryStore
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, teams, wait_until
from support.durable import calling, pause, payer, rows

TABLES = ("agents", "open", "due", "pending", "decisions", "bases", "forks")


def remember(text: str, context: greenroom.ToolContext) -> str:
    context.state.pop("odd", None)
    context.state["odd" if len(text) % 2 else "even"] = text
    context.state["count"] = context.state.get("count", 0) + 1
    return "noted"


def model(prompt):
    last = prompt["messages"][-1]
    return call("remember", text=last["content"]) if last["role"] == "user" else "ok"


OPTIONS = {"llm": ScriptedModel(then=model), "tools": [remember]}


def asked(agent, at=None):
    return [message["content"] for message in agent.history(at) if message["role"] == "user"]


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


def test_a_fork_goes_its_own_way_from_any_finished_turn(store):
    with greenroom.Runtime(store) as rt:
        parent = rt.spawn("parent", **OPTIONS)
        first, _ = parent.chat("a"), parent.chat("bb")
        early, late = parent.fork("early", at=first.id), parent.fork("late")
        assert (late.history(), late.state()) == (parent.history(), parent.state())
        assert (early.history(), early.state()) == (parent.history()[:4], {"odd": "a", "count": 1})
        early.chat("c"), parent.chat("d")
        assert [asked(agent) for agent in (early, late, parent)] == [["a", "c"], ["a", "bb"], ["a", "bb", "d"]]


def test_a_fork_copies_nothing(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        parent = rt.spawn("parent", llm=ScriptedModel(then="ok"))
        parent.chat("a-rare-word")
        for number in range(5):
            parent.fork(f"fork {number}").chat("more")
    assert stored_bytes(tmp_path).count(b"a-rare-word") == 1


def test_a_fork_leaves_out_an_open_turn_and_leaves_it_alone(rt):
    parent = rt.spawn("parent", **payer([]))
    reply = parent.chat("go")
    assert parent.fork("copy").history() == []
    with pytest.raises(greenroom.UsageError, match="has not finished"):
        parent.fork("other", at=parent.history()[0]["id"])
    assert rt.pending() == list(reply.pending)


def test_a_fork_needs_a_free_name_and_a_place_where_every_call_has_its_result(store):
    with greenroom.Runtime(store) as rt:
        parent, stopped = rt.spawn("parent", **OPTIONS), rt.spawn("stopped")
        parent.chat("a"), stopped.chat("a"), stopped.stop(), rt.spawn("running")
        for name in ("parent", "stopped", "running"):
            with pytest.raises(greenroom.AgentExists):
                parent.fork(name)
        for at, message in (("unknown", "no message"), (parent.history()[1]["id"], "no result"), (3, "is text")):
            with pytest.raises(greenroom.UsageError, match=message):
                parent.fork("copy", at)
            with pytest.raises(greenroom.UsageError, match=message):
                parent.rewind(at)
        assert len(parent.fork("copy").history()) == 4


def test_a_fork_of_an_unused_agent_is_empty_or_has_its_first_history(rt):
    assert rt.spawn("blank").fork("one").history() == []
    seeded = rt.spawn("seeded", history=[{"role": "user", "content": "hi"}])
    assert said(seeded.fork("two")) == [("user", "hi")]


def test_a_process_without_the_code_can_fork_and_delete(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        rt.spawn("parent", **OPTIONS).chat("a")
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        copy = rt.get("parent").fork("copy")
        rt.get("parent").delete()
        assert ([agent.name for agent in rt.agents()], asked(copy)) == (["copy"], ["a"])
        with pytest.raises(greenroom.AgentNotFound, match="lacks its code"):
            copy.chat("b")


def test_rewinding_keeps_the_later_messages_as_a_branch(store):
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", **OPTIONS)
        first, second = agent.chat("a"), agent.chat("bb")
        agent.rewind(first.id)
        assert agent.state() == {"odd": "a", "count": 1}
        third = agent.chat("c")
        listed = [(branch.id, branch.message_count, branch.preview, branch.current) for branch in agent.branches()]
        assert listed == [(second.id, 8, "ok", False), (third.id, 8, "ok", True)]
        assert (asked(agent), asked(agent, second.id)) == (["a", "c"], ["a", "bb"])
        agent.stop()
        agent = rt.spawn("a", **OPTIONS)
        agent.rewind(second.id)
        assert (asked(agent), agent.state()) == (["a", "bb"], {"even": "bb", "count": 2})


def test_a_wrong_id_does_not_cost_a_paused_turn_its_questions(rt):
    agent = rt.spawn("a", **payer([]))
    reply = agent.chat("go")
    with pytest.raises(greenroom.UsageError):
        agent.rewind("unknown")
    with pytest.raises(greenroom.UsageError):
        agent.import_history("not JSON")
    assert agent.pending() == list(reply.pending)


def test_delete_erases_everything_but_what_a_fork_shares(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        parent = rt.spawn("parent", **OPTIONS)
        shared = parent.chat("shared-word")
        parent.chat("secret-word")
        copy = parent.fork("copy", at=shared.id)
        grandchild = copy.fork("grandchild")
        history, state = copy.history(), copy.state()
        parent.delete()
        assert b"secret-word" not in stored_bytes(tmp_path)
        copy.delete(), grandchild.stop()
        grandchild = rt.spawn("grandchild", **OPTIONS)
        assert (grandchild.history(), grandchild.state()) == (history, state)
        grandchild.delete()
        assert b"shared-word" not in stored_bytes(tmp_path)


def test_delete_leaves_no_rows_and_spares_similar_names(durable_store):
    pause(durable_store, "ab", **payer([]))
    pause(durable_store, "a/b", **payer([]))
    before = rows(durable_store, *TABLES)
    with greenroom.Runtime(durable_store) as rt:
        options = payer([], expires=3600) | {"llm": calling(call("pay", amount=1), call("pay", amount=2))}
        agent = rt.spawn("a", **options)
        agent.deny(agent.chat("go").pending[0].id)
        copy = agent.fork("copy")
        agent.delete(), copy.delete()
    assert rows(durable_store, *TABLES) == before


def test_deleting_ends_a_running_turn_and_frees_the_name(store):
    with greenroom.Runtime(store) as rt:
        stalled = ScriptedModel(Fault())
        kind = rt.define("k", llm=stalled)
        agent = kind("1")
        turns = [agent.send("one"), agent.send("two")]
        wait_until(lambda: stalled.prompts)
        agent.delete()
        for use in (*(turn.result for turn in turns), agent.history):
            with pytest.raises(greenroom.AgentStopped, match="deleted"):
                use()
        namesake = kind("1")
        assert (namesake.history(), namesake.status().state) == ([], "idle")
        namesake.set_history([{"role": "user", "content": "new"}])
        agent.delete()
        assert asked(namesake) == ["new"]


def test_a_turn_whose_conversation_another_process_deletes_fails_and_does_not_start_again(durable_store):
    runs, release = [], threading.Event()
    with greenroom.Runtime(durable_store) as worker, greenroom.Runtime(durable_store) as desk:
        agent = worker.spawn(
            "a", llm=calling(call("slow")), tools={"slow": lambda: runs.append(1) or release.wait(PATIENCE)}
        )
        turn = agent.send("go")
        wait_until(lambda: runs)
        desk.get("a").delete()
        release.set()
        with pytest.raises(greenroom.AgentStopped, match="deleted"):
            turn.result()
        assert (runs, agent.history(), desk.agents()) == ([1], [], [])


def test_forks_made_while_their_parent_is_deleted_are_whole_or_refused(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two, ThreadPoolExecutor() as pool:
        parent = one.spawn("parent", **OPTIONS)
        parent.chat("a")
        made = []

        def fork_often():
            with suppress(greenroom.AgentNotFound):
                for number in range(20):
                    made.append(parent.fork(f"fork {number}"))

        forking = pool.submit(fork_often)
        wait_until(lambda: made)
        two.get("parent").delete()
        forking.result()
        histories = [asked(two.get(fork.name)) for fork in made]
        whole = histories.count(["a"])
        assert whole and histories == [["a"]] * whole + [[]] * (len(made) - whole)


@given(st.lists(st.tuples(st.sampled_from(["chat", "chat", "fork", "rewind", "delete", "copy"]), st.integers(0, 99))))
def test_any_series_of_changes_leaves_every_conversation_as_a_list_would(steps):
    def expected_state(texts):
        evens = [text for text in texts if not len(text) % 2]
        odd = {"odd": texts[-1]} if len(texts[-1]) % 2 else {}
        return odd | ({"even": evens[-1]} if evens else {}) | {"count": len(texts)}

    with greenroom.Runtime(MemoryStore()) as rt:
        first = rt.spawn("first", **OPTIONS)
        lines = {"first": [("start", first.chat("start").id)]}
        for number, (step, pick) in enumerate(steps):
            name = sorted(lines)[pick % len(lines)]
            agent, earlier = rt.get(name), lines[name][: pick % len(lines[name]) + 1]
            if step == "chat":
                lines[name] = [*lines[name], (str(pick), agent.chat(str(pick)).id)]
            elif step == "fork":
                lines[agent.fork(f"fork {number}", earlier[-1][1]).name] = earlier
            elif step == "copy":
                rt.spawn(f"copy {number}", **OPTIONS).import_history(agent.export_history())
                lines[f"copy {number}"] = lines[name]
            elif step == "rewind":
                agent.rewind(earlier[-1][1])
                lines[name] = earlier
            elif len(lines) > 1:
                agent.delete()
                del lines[name]
        for name, line in lines.items():
            rt.get(name).stop()
            agent, texts = rt.spawn(name), [text for text, _ in line]
            assert (asked(agent), agent.state()) == (texts, expected_state(texts))


def test_delete_takes_a_paused_child_with_it(durable_store):
    with greenroom.Runtime(durable_store) as rt:
        boss = rt.spawn("boss", **teams.boss_of(teams.payer([])))
        assert boss.chat("bob").status == "paused"
        _, child = rt.agents()
        with pytest.raises(greenroom.UsageError, match="sub-agent"):
            child.fork("copy")
        with pytest.raises(greenroom.UsageError, match="sub-agent"):
            boss.fork("boss/~copy")
        boss.delete()
    assert rows(durable_store, *TABLES) == []


def test_a_peer_that_worked_for_a_deleted_agent_goes_on(store):
    stall, request = teams.Stall(), [{"agent": "busy", "message": "x"}]
    with greenroom.Runtime(store) as rt:
        paused, busy = rt.spawn("paused", **payer([])), rt.spawn("busy", **stall.options)
        one, two = rt.spawn("one", peers=["paused"]), rt.spawn("two", peers=["busy"])
        assert one.call("askAll", [{"agent": "paused", "message": "x"}], {}).status == "paused"
        with ThreadPoolExecutor() as pool:
            asking = pool.submit(two.call, "askAll", request, {})
            assert stall.began.wait(PATIENCE)
            one.delete(), two.delete()
        assert isinstance(asking.exception(), greenroom.AgentStopped)
        assert (paused.chat("next").status, paused.status().restarts, busy.status().state) == ("done", 0, "idle")


def test_an_encrypted_store_keeps_forks_and_decisions(tmp_path):
    pytest.importorskip("cryptography")
    with greenroom.Runtime(tmp_path / "store.db", key="a key for this test alone") as rt:
        parent = rt.spawn("parent", **payer([]))
        parent.approve(parent.chat("go").pending[0].id)
        parent.fork("copy").stop()
        parent.delete()
        assert said(rt.get("copy"))[-1] == ("assistant", "paid 5")


def test_the_async_face_has_the_same_calls(rt):
    async def main():
        agent = rt.spawn("a", **OPTIONS).aio
        reply = await agent.chat("a")
        copy = await agent.fork("copy")
        await copy.aio.import_history(await agent.export_history())
        await copy.aio.rewind(reply.id)
        await agent.delete()
        return await copy.aio.state(), [branch.id for branch in await copy.aio.branches()], reply.id

    state, branches, reply_id = asyncio.run(main())
    assert (state, branches) == ({"odd": "a", "count": 1}, [reply_id])
