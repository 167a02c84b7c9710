import json
import threading
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.actors.features.memory import rows
from greenroom.actors.stores import to_store
from greenroom.testing import ScriptedModel, call
from support.sharing import Spy
from support.storage import raw_bytes


def model(prompt):
    """It recalls when it is asked a question, and remembers anything else under its first word."""
    last = prompt["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    text = last["content"]
    return call("recall", limit=50) if text == "?" else call("remember", text=text, key=text.split()[0])


def recalled(agent):
    return [entry["text"] for entry in json.loads(agent.chat("?").content)]


def texts(memory):
    return [entry.text for entry in memory.recent(100)]


def stored_rows(rt):
    ports = rt._registry.ports
    return ports.loop.start(ports.store.scan("memory")).result()


def test_deleting_a_conversation_erases_only_what_its_plain_memory_stored(store):
    with greenroom.Runtime(store) as rt:
        desk = rt.define("desk", llm=model, tools=[greenroom.Memory()])
        rt.memory("desk/1").put("Opens at nine")
        rt.spawn("named", llm=model, tools=[greenroom.Memory("desk/1")]).chat("Closes at five")
        desk("1").chat("Card 1111")
        desk("2").chat("Card 2222")
        assert recalled(desk("1")) == ["Card 1111", "Closes at five", "Opens at nine"]
        desk("1").delete()
        assert recalled(desk("1")) == ["Closes at five", "Opens at nine"]
        assert [rt.memory("desk/1").get("Card"), recalled(desk("2"))] == [None, ["Card 2222"]]


def test_a_runtime_without_the_agents_code_erases_it_for_all(durable_store):
    with greenroom.Runtime(durable_store) as one, greenroom.Runtime(durable_store) as two:
        agent = one.spawn("a", llm=model, tools=[greenroom.Memory()])
        agent.chat("Card 1111")
        assert len(one.memory("a").search("card")) == 1
        agent.stop()
        two.get("a").delete()
        assert one.memory("a").search("card") == []
        assert [key for key, _ in stored_rows(one)] == [b"secret"]


def test_what_a_sub_agent_stored_lasts_as_long_as_its_topmost_agent(tmp_path):
    with greenroom.Runtime(path := tmp_path / "s.db") as rt:
        clerk = greenroom.SubAgent({"llm": model, "tools": [greenroom.Memory()]}, name="clerk")
        boss = rt.spawn("boss", llm=ScriptedModel(call("clerk", task="Card <1111>"), "Done"), tools=[clerk])
        boss.chat("Go")
        assert texts(rt.memory("boss")) == ["Card <1111>"]
        boss.delete()
        assert texts(rt.memory("boss")) == []
        assert b"<1111>" not in raw_bytes(path)


def test_a_call_that_ends_after_another_runtime_deleted_its_agent_stores_nothing(tmp_path):
    deaf = Spy(to_store(tmp_path / "s.db"), notifies=False)  # Word of the deletion would stop the call first.
    with greenroom.Runtime(deaf) as one, greenroom.Runtime(tmp_path / "s.db") as two:
        deleted = threading.Event()

        def embed(texts):
            two.get("a").delete()
            deleted.set()
            return [[1.0]]

        with pytest.raises(greenroom.Error):
            one.spawn("a", llm=model, tools=[greenroom.Memory(embed=embed)]).chat("Card 1111")
        assert (deleted.is_set(), texts(two.memory("a"))) == (True, [])


def test_an_entry_belongs_to_whoever_wrote_it_last(rt, monkeypatch):
    monkeypatch.setattr(rows, "_CLEARED_AT_ONCE", 2)
    names = map(str, count())

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(["model", "put", "delete"])), max_size=8))
    def check(steps):
        name = next(names)
        agent, memory = rt.spawn(name, llm=model, tools=[greenroom.Memory()]), rt.memory(name)
        for key, how in steps:
            {"model": agent.chat, "put": lambda key: memory.put(key, key=key), "delete": memory.delete}[how](key)
        memory.recent()
        agent.delete()
        assert set(texts(memory)) == {key for key, how in dict(steps).items() if how == "put"}

    check()
