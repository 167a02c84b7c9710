"""Waking a long conversation from its snapshot."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.actors.journal import folding, journal, records, snapshots
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.stores import MemoryStore
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.partial import LastItems, NotLoaded


class Disk(MemoryStore):
    """A durable store that counts the entries read from it."""

    durable = True
    entries_read = 0

    async def read(self, stream, start=0):
        entries = await super().read(stream, start)
        self.entries_read += len(entries)
        return entries

    def snapshot_rows(self):
        return self._tables[records.SNAPSHOTS]


@pytest.fixture
def eager(monkeypatch):
    """Every turn that can leave a snapshot does."""
    monkeypatch.setattr(snapshots, "LEAST_GROWTH", 1)
    monkeypatch.setattr(snapshots, "GROWTH_FACTOR", 0)


async def count(prompt):
    return f"saw {len(prompt['messages'])}"


def talked(store, turns=20, **options):
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", **{"llm": count, "window": 4} | options)
        for number in range(turns):
            agent.chat(f"message {number}", key=f"key {number}")
    store.entries_read = 0
    return store


# The same as a conversation that was never asleep


async def tally(context: greenroom.ToolContext):
    context.state["tally"] = context.state.get("tally", 0) + 1
    return context.state["tally"]


async def long_text():
    return "0123456789" * 60


@greenroom.tool(approval=True)
async def pay():
    return "paid"


@dataclass
class Life:
    """One conversation, and all that its model and its caller saw, without the ids and times that differ."""

    sleeps: bool
    options: dict
    store: Disk = field(default_factory=Disk)
    seen: list = field(default_factory=list)
    name: str = "a"
    calls: int = 0

    async def model(self, prompt):
        shown = [(each["role"], each["content"], len(each.get("tool_calls", ()))) for each in prompt["messages"]]
        self.seen.append((prompt["system"], shown, [tool["name"] for tool in prompt["tools"]]))
        last, usage = prompt["messages"][-1], {"input_tokens": len(shown), "output_tokens": 1}
        if last["content"] == "invalid":
            raise greenroom.InvalidRequest("refused")
        if last["content"] == "fail":
            raise ValueError("failed")
        call = {
            "tally": {"name": "tally", "id": "always_the_same"},
            "long": {"name": "long_text", "id": f"long_{self.calls}"},
            "read": {"name": "read_result", "arguments": {"call_id": "long_0", "offset": 590}},
            "pay": {"name": "pay"},
        }.get(last["content"] if last["role"] == "user" else "")
        self.calls += last["content"] == "long"
        return {"tool_calls": [call], "usage": usage} if call else {"content": f"saw {len(shown)}", "usage": usage}

    async def live(self, steps):
        rt = None
        for step in [*steps, ("history",), ("usage",)]:
            if rt is None:
                rt = greenroom.Runtime(self.store, loop=asyncio.get_running_loop())
                limits = greenroom.Limits(tool_result_chars=400)
                rt.define("k", llm=self.model, tools=[tally, long_text, pay], limits=limits, **self.options)
            try:
                self.seen.append(await self.do(await rt.aio.get(f"k/{self.name}"), *step))
            except greenroom.Error as error:
                self.seen.append(type(error))
            if self.sleeps:
                rt = await rt.aio.close()
        await rt.aio.close() if rt else None
        return self.seen

    async def do(self, handle, action, *arguments):
        agent = handle.aio
        match action:
            case "chat":
                message, key, window = arguments
                reply = await agent.chat(message, key=key and f"{message} {key}", window=window)
                return reply.content, reply.status, reply.usage
            case "approve":
                return [(await agent.approve(question.id)).content for question in await agent.pending()]
            case "history":
                history = await agent.history()
                ids = [call["id"] for each in history for call in each.get("tool_calls", ())]
                assert len(ids) == len(set(ids))
                return [(each["role"], each["content"]) for each in history]
            case "rewind":
                replies = [each["id"] for each in await agent.history() if each["content"].startswith("saw")]
                return replies and await agent.rewind(replies[len(replies) // 2])
            case "fork":
                self.name += "f"
                await agent.fork(f"k/{self.name}")
            case "compact":
                await agent.compact()
            case "branches":
                return len(await agent.branches())
            case _:
                return await getattr(agent, action)()


async def summarise(prompt):
    return f"a summary of {prompt['messages'][-1]['content'].count('saw')} replies"


CHATS = st.tuples(
    st.just("chat"),
    st.sampled_from(["hello", "word " * 60, "tally", "long", "read", "pay", "invalid", "fail"]),
    st.sampled_from([None, None, None, 1, 2]),
    st.sampled_from([None] * 6 + [0, 9]),
)
OTHERS = ["approve", "status", "state", "usage", "history", "rewind", "fork", "compact", "branches", "clear_history"]
SEEDED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}]
OPTIONS = [
    {"window": 0},
    {"window": 2, "history": SEEDED},
    {"window": 3},
    {"window": 5, "compaction": greenroom.Compaction(max_tokens=60, llm=summarise)},
    {"compaction": greenroom.Compaction(max_tokens=100, llm=summarise), "history": SEEDED},
]


@settings(max_examples=40)
@given(
    st.sampled_from(OPTIONS), st.lists(st.tuples(CHATS, st.sampled_from([None] * 8 + OTHERS)), min_size=5, max_size=12)
)
def test_a_woken_conversation_is_like_one_that_never_slept(options, pairs):
    steps = [step for chat, other in pairs for step in ([chat, (other,)] if other else [chat])]
    awake = asyncio.run(Life(False, options).live(steps))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshots, "LEAST_GROWTH", 1)
        patch.setattr(snapshots, "GROWTH_FACTOR", len(steps) % 2)
        patch.setattr(folding, "SLICE", 7)
        patch.setattr(journal, "log", lambda *_, **fields: pytest.fail(f"a snapshot was not used: {fields}"))
        assert asyncio.run(Life(True, options).live(steps)) == awake


def test_a_snapshot_accounts_for_every_field():
    """Whoever adds a field must keep it in `snapshots.py`, or see that only what loads the whole stream uses it."""
    kept = {"accepted", "frame", "history", "last", "script", "seq", "state"}
    empty_between_turns = {"_open", "joining", "owner", "queue", "turn"}
    assert set(Conversation.__slots__) == kept | empty_between_turns | {
        "earlier",
        "ended",
        "keys",
        "nodes",
        "texts",
        "usage",
    }
    kept = {"_bodies", "_offsets", "_starts", "calls", "first", "has_clipped", "messages", "system", "unanswered"}
    assert set(History.__slots__) == kept | {"__weakref__", "clipped", "counted", "edited", "lent"}


@given(st.integers(0, 5), st.integers(-9, 9), st.integers(-9, 9) | st.none())
def test_a_list_without_its_start_gives_the_right_items_or_raises(first, start, stop):
    whole = list(range(7))
    last = LastItems(first, *whole[first:])
    if all(item >= first for item in whole[start:stop]):
        assert last[start:stop] == whole[start:stop]
    else:
        with pytest.raises(NotLoaded):
            last[start:stop]


# What waking reads


def test_waking_reads_a_bounded_part_of_a_long_stream():
    store = talked(Disk(), 900)
    assert len(store.snapshot_rows()) == 2
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", llm=count, window=4)
        assert agent.chat("again").content == "saw 5"
        assert (agent.status().message_count, agent.state()) == (1802, {})
        assert store.entries_read < 600
        assert len(agent.history()) == 1802


@pytest.mark.parametrize("options", [{}, {"middleware": [greenroom.Retry(), greenroom.Telemetry()]}])
def test_a_chat_and_a_fork_read_no_old_entry(eager, options):
    with greenroom.Runtime(store := talked(Disk(), **options)) as rt:
        agent = rt.spawn("a", llm=count, window=4, **options)
        assert agent.chat("again").content == "saw 5"
        fork = agent.fork("b")
        assert fork.chat("message 3", key="key 3").content == "saw 5"
        assert store.entries_read == 0
        assert len(fork.history()) == 44


def test_a_fork_from_an_old_message_gets_a_snapshot_after_its_first_turn(eager):
    with greenroom.Runtime(store := talked(Disk())) as rt:
        agent = rt.spawn("a", llm=count, window=4)
        agent.fork("b", at=agent.history()[19]["id"]).chat("Hello")
    store.entries_read = 0
    with greenroom.Runtime(store) as rt:
        assert rt.spawn("b", llm=count, window=4).status().message_count == 22
    assert store.entries_read == 0


def test_a_prompt_that_needs_everything_gets_no_snapshot(eager):
    assert not talked(Disk(), window=None).snapshot_rows()


def test_a_long_load_lets_other_work_run(monkeypatch):
    monkeypatch.setattr(folding, "SLICE", 10)
    store = talked(Disk(), 50)

    async def passes_while_loading():
        async with greenroom.Runtime(store) as rt:
            loading, passes = asyncio.create_task(rt.spawn("a").aio.history()), 0
            while not loading.done():
                passes += 1
                await asyncio.sleep(0)
            return passes

    assert asyncio.run(passes_while_loading()) > 35


# What needs more than the snapshot has


class Reader:
    def __init__(self):
        self.firsts = []

    async def model(self, request, proceed):
        self.firsts.append(request.effect.turn.history.messages[0].body["content"])
        return await proceed(request)


def test_middleware_a_script_and_a_larger_window_see_everything(eager):
    store, reader = talked(Disk()), Reader()
    script = "async function chat() { return String((await host.history()).length); }"
    for options, content in [
        ({"window": 4, "middleware": [reader]}, "saw 5"),
        ({"window": 30}, "saw 31"),
        ({}, "saw 45"),
        ({"window": 4, "script": script}, "46"),
        ({"window": 4, "system": lambda turn: turn.history[0]["content"]}, "saw 5"),
        ({"window": 4, "validate": lambda _, turn: turn.history and None}, "saw 5"),
    ]:
        with greenroom.Runtime(store) as rt:
            assert rt.spawn("a", llm=count, **options).chat("again").content == content
    assert reader.firsts == ["message 0"]


def test_a_running_turn_holds_up_no_read_repeated_key_or_new_middleware(eager):
    began, may_end, reader = threading.Event(), threading.Event(), Reader()

    def wait():
        began.set()
        return may_end.wait(10)

    async def model(prompt):
        return "done" if prompt["messages"][-1]["role"] == "tool" else {"tool_calls": [{"name": "wait"}]}

    for act, expected in [
        (lambda agent: len(agent.history()), 42),
        (lambda agent: agent.chat("message 1", key="key 1").content, "saw 3"),
        (lambda agent: agent.configure(middleware=[reader]) and None, None),
    ]:
        began.clear(), may_end.clear()
        with greenroom.Runtime(store := talked(Disk())) as rt:
            agent = rt.spawn("a", llm=model, window=4, tools=[wait])
            turn = agent.send("go")
            assert began.wait(10) and store.entries_read == 0
            assert act(agent) == expected
            may_end.set()
            assert turn.result().content == "done"
            assert agent.status().message_count == 44
    assert reader.firsts == ["message 0"]


def test_an_old_key_keeps_its_reply_and_its_message(eager):
    with greenroom.Runtime(store := talked(Disk())) as rt:
        assert rt.spawn("a", llm=count, window=4).chat("message 0", key="key 0").content == "saw 1"
    with greenroom.Runtime(store) as rt, pytest.raises(greenroom.UsageError, match="different message"):
        rt.spawn("a", llm=count, window=4).chat("another", key="key 0")


def test_a_damaged_snapshot_is_ignored_and_replaced(eager):
    store = talked(Disk())
    rows = store.snapshot_rows()
    rows[max(rows)] = damaged = rows[max(rows)].replace(b"message 19", b"message 91")
    with greenroom.Runtime(store) as rt:
        assert rt.spawn("a", llm=count, window=4).chat("again").content == "saw 5"
    assert store.entries_read >= 40 and len(rows) == 2 and damaged not in rows.values()


@pytest.mark.parametrize("key", [None, "a long enough passphrase"])
def test_deleting_erases_every_snapshot(eager, path, key):
    for name in ("a", "a", "b"):
        with greenroom.Runtime(path, key=key) as rt:
            agent = rt.spawn(name, llm=count, window=2)
            for _ in range(3):
                agent.chat("a secret")
            if rt.get("a").status().message_count == 12 and name == "a":
                agent.fork("b")
    with closing(sqlite3.connect(path)) as database, greenroom.Runtime(path, key=key) as rt:
        query = "SELECT count(*) FROM rows WHERE name = 'snapshots'"
        assert database.execute(query).fetchall() == [(4,)]
        rt.get("a").delete()
        assert len(rt.get("b").history()) == 18
        rt.get("b").delete()
        assert database.execute(query).fetchall() == [(0,)]
    assert b"a secret" not in path.read_bytes()
