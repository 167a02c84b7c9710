import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.actors.features.memory import rows
from greenroom.testing import FakeClock, ScriptedModel, call
from support.storage import raw_bytes


def keys(entries):
    return [entry.key for entry in entries]


def embed(texts):
    topics = [("cat", "dog", "pet"), ("train", "bus", "travel")]
    return [[sum(word in text for word in topic) for topic in topics] for text in texts]


def use(rt, memory, step, name="a", context=None):
    """The result of one call of a memory tool."""
    agent = rt.spawn(name, llm=ScriptedModel(step, "Done"), tools=[memory])
    try:
        agent.chat("Go", context=context)
        return agent.history()[-2]
    finally:
        agent.delete()


def test_every_operation_works_on_every_store(store):
    clock = FakeClock(1000)
    with greenroom.Runtime(store, clock=clock) as rt:
        memory = rt.memory("ann")
        for key, text in [("a", "Likes green tea"), ("b", "Runs on Sundays"), ("c", "Drinks tea after running")]:
            memory.put(text, key=key, data={"n": 2**70})
            clock.advance(10)
        assert memory.get("a").to_dict() == {
            "key": "a",
            "text": "Likes green tea",
            "data": {"n": 2**70},
            "timestamp": 1000,
        }
        assert keys(memory.recent(2)) == ["c", "b"]
        assert keys(memory.recent(since=1010, until=datetime.fromtimestamp(1020, UTC))) == ["b"]
        assert keys(memory.search("run tea"))[0] == "c"
        assert [memory.delete("c"), memory.delete("c"), memory.get("c")] == [True, False, None]
        memory.put("Likes coffee", key="a")
        assert [memory.search("tea"), keys(memory.search("coffee"))] == [[], ["a"]]
        assert [rt.memory("an").recent(), rt.memory("ann ").get("a")] == [[], None]
        memory.clear()
        assert [memory.recent(), memory.get("a")] == [[], None]


def test_runtimes_on_one_store_see_each_others_writes(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        first, second = one.memory("n"), two.memory("n")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: (first, second)[n % 2].put("note", key=str(n)), range(40)))
        assert len(first.search("note", 100)) == len(second.search("note", 100)) == 40
        first.delete("7")
        assert "7" not in keys(second.recent(100))
        first.clear()
        first.put_many({"text": "fresh"} for _ in range(50))
        assert {entry.text for entry in second.recent(100)} == {"fresh"}


def test_clearing_in_steps_leaves_no_row_of_the_namespace_and_all_of_another(store, monkeypatch):
    monkeypatch.setattr(rows, "_CLEARED_AT_ONCE", 4)
    with greenroom.Runtime(store) as rt:
        memory, ports = rt.memory("n"), rt._registry.ports

        def stored():
            return ports.loop.start(ports.store.scan("memory")).result()

        rt.memory("other").put("kept")
        before = stored()
        for size in (8, 11):
            for _ in range(2):
                memory.put_many({"text": "note", "key": str(n)} for n in range(size))
            memory.delete("3")
            memory.clear()
            assert (stored(), memory.recent()) == (before, [])


def test_what_is_deleted_or_cleared_leaves_no_trace_in_an_sqlite_file(tmp_path):
    with greenroom.Runtime(path := tmp_path / "s.db") as rt:
        memory = rt.memory("n")
        memory.put_many([{"key": "a", "text": "<first>"}, {"key": "b", "text": "<second>"}])
        memory.delete("a")
        assert [text in raw_bytes(path) for text in (b"<first>", b"<second>")] == [False, True]
        memory.clear()
        assert b"<second>" not in raw_bytes(path)


def test_an_encrypted_store_holds_nothing_plain(tmp_path):
    with greenroom.Runtime(tmp_path / "s.db", key="k" * 32) as rt:
        rt.memory("secretspace").put("secretword", key="secretkey", data="secretdata")
        assert keys(rt.memory("secretspace").search("secretword")) == ["secretkey"]
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(b"secret" + part in stored for part in (b"space", b"word", b"key", b"data"))
    with greenroom.Runtime(tmp_path / "s.db", key=["n" * 32, "k" * 32]) as rt:
        assert rt.memory("secretspace").search("secretword")[0].data == "secretdata"


def test_it_agrees_with_a_dict(rt):
    numbers, words = count(), ["cat", "bus", "dog train"]

    @given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([None, *words]), st.booleans()), max_size=12))
    def check(steps):
        name, expected = str(next(numbers)), {}
        memory = rt.memory(name, embed=embed)
        for key, text, look in steps:
            had = expected.pop(key, None)
            if text is None:
                assert memory.delete(key) == bool(had)
            else:
                expected[memory.put(text, key=key)] = text
            if look:
                assert set(keys(memory.search("pet"))) == {key for key, text in expected.items() if text != "bus"}
        assert [(entry.key, entry.text) for entry in memory.recent()] == list(expected.items())[::-1]
        assert set(keys(rt.memory(name).search("bus"))) == {key for key, text in expected.items() if text == "bus"}

    check()


def test_a_query_is_only_ever_words(rt):
    memory = rt.memory("n")
    memory.put_many([{"key": "a", "text": "Café NEAR the quay"}, {"key": "b", "text": "我喜欢绿茶"}])
    for query in ('cafe"', "NEAR(", "text: quay*", "x\0quay", "-quay AND \ud800"):
        assert keys(memory.search(query)) == ["a"]
    assert keys(memory.search("绿茶")) == ["b"]

    @given(st.text())
    def check(query):
        assert set(keys(memory.search(query))) <= {"a", "b"}

    check()


def test_a_bad_embedding_function_loses_nothing(rt):
    rt.memory("n", embed=embed).put("cat", key="a")
    for bad in (lambda _: [], lambda _: "x", lambda _: [[float("nan")]], lambda _: [[]], lambda _: 1 / 0):
        with pytest.raises(greenroom.Error, match="embed"):
            rt.memory("n", embed=bad).put("dog", key="a")
    with pytest.raises(greenroom.UsageError, match="another length"):
        rt.memory("n", embed=lambda _: [[1, 2, 3]]).search("cat")
    assert rt.memory("n").get("a").text == "cat"


def test_bad_input_names_its_cause_and_stores_nothing(rt):
    memory = rt.memory("n")
    for attempt, cause in [
        (lambda: rt.memory(""), "namespace"),
        (lambda: memory.put(5), "text"),
        (lambda: memory.put("x" * 100_001), "over"),
        (lambda: memory.put("x", data=object()), "JSON"),
        (lambda: memory.put_many([{"text": "fine"}, {"txet": "x"}]), "an entry is"),
        (lambda: memory.get(None), "a key"),
        (lambda: memory.recent(0), "limit"),
        (lambda: memory.recent(since="today"), "since"),
        (lambda: memory.search(None), "query"),
        (lambda: greenroom.Memory(5), "namespace"),
    ]:
        with pytest.raises(greenroom.UsageError, match=cause):
            attempt()
    assert memory.recent() == []


def test_the_async_face_with_an_async_embedding_function():
    async def embed_later(texts):
        return embed(texts)

    async def main():
        async with greenroom.Runtime() as rt:
            memory = rt.memory("n", embed=embed_later).aio
            await memory.put("dog", key="a")
            return await memory.search("pet")

    assert keys(asyncio.run(main())) == ["a"]


def test_what_a_model_remembers_in_a_named_namespace_outlives_its_conversation(rt):
    memory = greenroom.Memory(lambda call: call.agent, embed=embed)
    key = json.loads(use(rt, memory, call("remember", text="Has a dog"))["content"])["key"]
    for step in (call("recall", query="pet"), call("recall")):
        assert [found["text"] for found in json.loads(use(rt, memory, step)["content"])] == ["Has a dog"]
    assert use(rt, memory, call("recall"), name="b")["content"] == "[]"
    use(rt, memory, call("forget", key=key))
    assert rt.memory("a").recent() == []


def test_the_text_of_a_functions_exception_reaches_the_log_and_not_the_conversation(rt, caplog):
    def fail(_):
        raise OSError("no route to " + "db-7")

    result = use(rt, greenroom.Memory(embed=fail), call("recall", query="pet"))
    assert (result["is_error"], "OSError" in result["content"], "db-7" in result["content"]) == (True, True, False)
    assert "db-7" in caplog.text
    with pytest.raises(greenroom.UsageError, match=r"raised OSError$"):
        use(rt, greenroom.Memory(fail), call("recall"))


def test_one_users_memory_is_out_of_anothers_reach(rt):
    memory = greenroom.Memory(lambda call: call.context["user"])
    rt.memory("ann").put("Has a dog", key="pet")
    bob = {"user": "bob"}
    assert use(rt, memory, call("recall", query="dog"), context=bob)["content"] == "[]"
    assert use(rt, memory, call("recall", namespace="ann"), context=bob)["is_error"]
    use(rt, memory, call("forget", key="pet"), context=bob)
    use(rt, memory, call("remember", key="pet", text="Has a cat"), context=bob)
    assert [rt.memory(user).get("pet").text for user in ("ann", "bob")] == ["Has a dog", "Has a cat"]
    for context in (None, {"user": None}):
        with pytest.raises(greenroom.UsageError, match="namespace"):
            use(rt, memory, call("recall"), context=context)
