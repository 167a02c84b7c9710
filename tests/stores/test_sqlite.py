import asyncio
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import greenroom
from greenroom.actors.stores import Change
from greenroom.actors.stores.backends import sqlite
from support import PATIENCE, run_python
from support.storage import chat, ok, raw_bytes, run, sql


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store ?#%41 ü.db"


def test_many_processes_can_make_one_file_at_once(tmp_path):
    program = """
import asyncio, sys
from greenroom.actors.stores import Change, to_store

async def write(path, stream):
    store = to_store(path)
    await store.commit(Change((stream, 0, b"here")))
    await store.close()

async def main():
    for line in sys.stdin:
        await asyncio.gather(*(write(line.strip(), int(sys.argv[1]) + n) for n in range(3)))
        print("done", flush=True)

asyncio.run(main())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", program, str(n * 3)], **pipes) for n in range(3)]
    try:
        for attempt in range(5):
            for writer in writers:
                print(tmp_path / f"{attempt}.db", file=writer.stdin, flush=True)
            assert [writer.stdout.readline() for writer in writers] == ["done\n"] * 3
            with closing(sqlite3.connect(tmp_path / f"{attempt}.db")) as connection:
                assert connection.execute("SELECT count(*) FROM entries").fetchone() == (9,)
                assert connection.execute("PRAGMA auto_vacuum").fetchone() == (2,)
    finally:
        for writer in writers:
            writer.communicate(timeout=PATIENCE)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: path.write_text("x"), "not a Greenroom store"),
        (lambda path: path.write_text("notes\n" * 500), "not a database"),
        (lambda path: sql(path, "CREATE TABLE entries (a)"), "not a Greenroom store"),
        (lambda path: sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE t (a)"), "not a Greenroom store"),
        (lambda path: (chat(path, "hi"), sql(path, "PRAGMA user_version = 2")), "format 2.*Upgrade"),
    ],
    ids=["one byte", "text", "another database", "another with a log", "newer"],
)
def test_a_file_that_it_cannot_own_is_refused_untouched(path, make, complaint):
    make(path)
    path.chmod(0o644)
    before = raw_bytes(path)
    with pytest.raises(greenroom.StoreError, match=complaint):
        chat(path, "hello")
    assert (raw_bytes(path), path.stat().st_mode & 0o777, len(os.listdir(path.parent))) == (before, 0o644, 1)


@pytest.mark.parametrize("exists_empty", [False, True])
def test_its_files_are_private(path, exists_empty):
    if exists_empty:
        path.touch()
        path.chmod(0o666)
    with greenroom.Runtime(path) as rt:
        rt.spawn("alice", llm=ok).chat("hi")
        assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


def test_a_missing_folder_is_named_and_the_store_works_once_it_exists(tmp_path):
    with greenroom.Runtime(tmp_path / "later" / "a.db") as rt:
        agent = rt.spawn("alice", llm=ok)
        with pytest.raises(greenroom.StoreError, match=r"later.*folder does not exist"):
            agent.chat("hi")
        (tmp_path / "later").mkdir()
        assert agent.chat("hi").content == "ok"


def test_a_folder_is_not_a_store(tmp_path):
    with pytest.raises(greenroom.StoreError, match="is not a file"):
        chat(tmp_path, "hi")


def test_a_write_to_a_file_that_was_deleted_is_no_success(path):
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("alice", llm=ok)
        agent.chat("one")
        path.unlink()
        with pytest.raises(greenroom.StoreError):
            agent.chat("two")


def test_a_full_disk_fails_the_turn_and_loses_no_earlier_one(path):
    pytest.importorskip("resource")
    program = """
        import itertools, resource, sys, greenroom
        with greenroom.Runtime(sys.argv[1]) as rt:
            agent = rt.spawn("alice", llm=lambda prompt: "ok")
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
            try:
                for n in itertools.count():
                    agent.chat(f"{n} {'x' * 5000}")
            except greenroom.StoreError:
                print(n)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            agent.chat("after")
    """
    acknowledged = int(run_python(program, path))
    said = [text.split()[0] for text in chat(path)]
    assert acknowledged > 0
    assert (said[:acknowledged], said[-1]) == ([str(n) for n in range(acknowledged)], "after")


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM entries WHERE position = (SELECT max(position) FROM entries)",
        "DELETE FROM entries WHERE position = 1",
        "DELETE FROM entries",
        "DELETE FROM streams",
        "UPDATE streams SET length = length - 1",
        "UPDATE entries SET entry = substr(entry, 1, 20) WHERE position = 1",
    ],
)
def test_damage_is_an_error_and_never_a_shorter_history(path, damage):
    chat(path, "one", "two")
    sql(path, damage)
    with pytest.raises(greenroom.StoreError, match=r"damaged|missing"):
        chat(path)


def test_a_file_that_was_cut_short_is_an_error(path):
    chat(path, *["x" * 1000] * 20)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(greenroom.StoreError, match="malformed"):
        chat(path)


def test_the_file_grows_in_step_with_the_text(path):
    sizes = []
    for _ in range(2):
        chat(path, *["x" * 1000] * 100)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 2.1 * sizes[0]
    assert sizes[1] < 2 * 200 * 1000


async def interleave(store, streams):
    """Entries and rows of mixed sizes, which make SQLite move them between pages."""
    chance = random.Random(0)
    for position in range(30):
        changes = []
        for stream in chance.sample(streams, len(streams)):
            text = b"<secret %d>" % stream * chance.choice([2, 5, 20, 50, 150, 500])
            changes.append(Change((stream, position, text), {("t", b"%d %d" % (stream, position)): text[:200]}))
        await asyncio.gather(*map(store.commit, changes))


async def drop(store, stream):
    await store.commit(Change(drop=stream, rows={("t", b"%d %d" % (stream, n)): None for n in range(30)}, scrub=True))


def test_a_drop_gives_its_space_back_and_leaves_no_trace_in_the_file_or_its_log(path):
    async def scenario(store, bystander):
        await interleave(store, range(1, 21))
        assert await bystander.read(1)
        for stream in random.Random(1).sample(range(1, 21), 20):
            assert b"<secret %d>" % stream in raw_bytes(path)
            await drop(store, stream)
            assert b"<secret %d>" % stream not in raw_bytes(path)
        assert path.stat().st_size < 20_000

    run(path, scenario, connections=2)


def test_a_large_file_shrinks_at_once_and_loses_the_last_traces_on_closing(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_REWRITE_AT_ONCE_BYTES", 0)

    async def scenario(store):
        await interleave(store, range(1, 21))
        await drop(store, 1)
        before = path.stat().st_size
        for stream in range(2, 16):
            await drop(store, stream)
        assert path.stat().st_size < before / 2

    run(path, scenario)
    left = raw_bytes(path)
    assert [stream for stream in range(1, 21) if b"<secret %d>" % stream in left] == [16, 17, 18, 19, 20]


def test_the_last_to_close_a_very_large_file_removes_the_traces_that_another_left(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_REWRITE_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(sqlite, "_REWRITE_ON_CLOSE_BYTES", 0)

    def traces():
        left = raw_bytes(path)
        return [stream for stream in range(1, 21) if b"<secret %d>" % stream in left]

    async def scenario(store, bystander):
        await interleave(store, range(1, 21))
        assert await bystander.read(20)
        for stream in range(1, 16):
            await drop(store, stream)
        await store.close()
        assert await bystander.scan("scrubbing")

    run(path, scenario, connections=2)
    assert traces() == [16, 17, 18, 19, 20]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*) FROM rows").fetchone() == (5 * 30,)


def test_a_reader_that_is_in_the_way_only_delays_the_erasure(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_SCRUB_SECONDS", 0)

    async def scenario(store):
        await store.commit(Change((1, 0, b"<secret>")))
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM entries")
            await drop(store, 1)
            assert b"<secret>" in raw_bytes(path)
        assert await store.read(1) == []
        assert b"<secret>" not in raw_bytes(path)

    run(path, scenario)
