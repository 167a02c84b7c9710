import hashlib
import json

import pytest

import greenroom
from greenroom.actors.stores import Change, MemoryStore
from greenroom.testing import ScriptedModel, call
from support.cli import TOOLS
from support.storage import KEY, all_text_of, chat, ok, raw_bytes, run, sql

NEW = b"the next key, which is bytes"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def test_neither_text_nor_the_key_reaches_the_disk(path):
    with greenroom.Runtime(path, key=KEY) as rt:
        model = ScriptedModel(call("pay", amount=987654321))
        assert rt.spawn("alice", llm=model, tools=TOOLS).chat("my private words", context={"user": "u-secret"}).pending
        stored = raw_bytes(path)
    assert b"alice" in stored
    assert [word for word in (b"private", b"amount", b"u-secret", KEY.encode()) if word in stored] == []


def test_a_guessed_system_prompt_cannot_be_confirmed_from_the_file(path):
    system = "Never offer more than five per cent. " * 10
    with greenroom.Runtime(path, key=KEY) as rt:
        rt.spawn("alice", llm=ScriptedModel("No."), system=system).chat("A discount?")
        assert hashlib.sha256(json.dumps(system).encode()).digest()[:16] not in raw_bytes(path)
    with greenroom.Runtime(path, key=[NEW, KEY]) as rt:
        alice = rt.get("alice")
        assert alice.prompt(alice.timeline()[0].spans[0].id)["system"] == system


def test_after_a_rotation_the_new_key_alone_reads_everything_and_the_old_one_nothing(durable_store):
    chat(durable_store, "one", key=KEY)
    chat(durable_store, "two", key=[NEW, KEY])
    assert chat(durable_store, key=NEW) == ["one", "two"]
    with pytest.raises(greenroom.StoreError, match="another key") as caught:
        chat(durable_store, "three", key=KEY)
    assert KEY not in all_text_of(caught.value)


def test_a_process_with_yesterdays_order_of_keys_keeps_working_and_does_not_undo_the_rotation(path):
    with greenroom.Runtime(path, key=[KEY, NEW]) as rt:
        agent = rt.spawn("alice", llm=ok)
        agent.chat("one")
        chat(path, "two", key=[NEW, KEY])
        agent.chat("three")
    chat(path, "four", key=[KEY, NEW])
    assert chat(path, key=NEW) == ["one", "two", "three", "four"]


@pytest.mark.parametrize(
    ("made", "given", "complaint"), [(KEY, None, "no key was given"), (None, KEY, "not encrypted")]
)
def test_plain_and_encrypted_data_are_never_mixed(path, made, given, complaint):
    chat(path, "one", key=made)
    before = raw_bytes(path)
    with pytest.raises(greenroom.StoreError, match=complaint):
        chat(path, "two", key=given)
    assert raw_bytes(path) == before


@pytest.mark.parametrize(
    "use",
    [
        lambda rt: rt.memory("n").put("note"),
        lambda rt: rt.spawn("a").schedule(greenroom.Schedule("later", every=3600, prompt="Go")),
    ],
    ids=["memory", "a schedule"],
)
def test_a_key_does_not_lock_up_a_plain_store_that_has_no_conversation_yet(path, use):
    with greenroom.Runtime(path) as rt:
        use(rt)
    with pytest.raises(greenroom.StoreError, match="not encrypted"):
        chat(path, "one", key=KEY)
    assert chat(path, "one") == ["one"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET entry = (SELECT entry FROM entries WHERE stream = 2)",
        "UPDATE entries SET entry = substr(entry, 1, length(entry) - 1)",
        "UPDATE entries SET entry = x'ffff'",
    ],
    ids=["moved", "cut", "unknown key"],
)
def test_a_record_that_was_changed_or_moved_is_refused(path, damage):
    async def scenario(store):
        for stream in (1, 2):
            await store.commit(Change((stream, 0, b"entry")))
        sql(path, damage)
        with pytest.raises(greenroom.StoreError, match="damaged, or was moved"):
            await store.read(1)

    run(path, scenario, key=KEY)


def test_a_store_of_ones_own_can_be_encrypted():
    class Mine(MemoryStore):
        durable = True

    async def scenario(store):
        [(_, row)] = await store.scan("scripts")
        assert b"function" not in row

    mine = Mine()
    chat(mine, "one", key=KEY)
    assert chat(mine, key=KEY) == ["one"]
    run(mine, scenario)


@pytest.mark.parametrize("key", ["", "hunter2", [], [KEY, None], 12345678901234567890])
def test_a_weak_key_is_refused_without_being_repeated(key):
    with pytest.raises(greenroom.UsageError, match="key is") as caught:
        greenroom.Runtime(key=key)
    assert "hunter2" not in str(caught.value)
    assert KEY not in str(caught.value)
