"""A store that is away is waited for."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

import greenroom
from greenroom.actors.stores import Change, Conflict, MemoryStore, Unavailable, patient, to_store
from greenroom.actors.stores.backends import remote, sqlite
from greenroom.actors.stores.patient import PatientStore
from support.storage import KEY, run

ROW = ("table", b"row")


class Fickle(MemoryStore):
    """It raises `error`, for as long as it has one."""

    durable = True
    error = None

    async def commit(self, change):
        await self.get(*ROW)
        await super().commit(change)

    async def get(self, table, key):
        if self.error:
            raise self.error
        return await super().get(table, key)


def patiently(location, scenario, key=None):
    async def started(store):
        await store.commit(Change((1, 0, b"first")))
        await store.get(*ROW)
        await scenario(store)

    run(PatientStore(to_store(location, key)), started)


def test_work_waits_out_an_outage_and_keeps_its_order(proxy):
    async def scenario(store):
        proxy.go_down()
        work = asyncio.gather(*(store.commit(Change((1, n, b"%d" % n))) for n in range(1, 20)), store.get(*ROW))
        await asyncio.sleep(0.1)
        assert not work.done()
        proxy.come_back()
        await work
        assert len(await store.read(1)) == 20

    patiently(proxy.url, scenario)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_commit_whose_answer_is_lost_happens_once_and_is_no_conflict(proxy, key):
    marked = ("table", b"the marked row")

    async def scenario(store):
        for change in Change((1, 1, b"second"), {marked: b"1"}), Change(rows={marked: b"2"}, expect={marked: b"1"}):
            proxy.lose_answer_to = marked[1] if change.append else b"put"
            await store.commit(change)
            assert proxy.lose_answer_to is None
        for loser in Change((1, 1, b"another"), {marked: b"2"}), Change(rows={marked: b"3"}, expect={marked: None}):
            proxy.lose_answer_to = b"put"
            with pytest.raises(Conflict):
                await store.commit(loser)
        assert (await store.read(1), await store.get(*marked)) == ([b"first", b"second"], b"2")

    patiently(proxy.url, scenario, key)


def test_connections_that_fall_silent_are_replaced(proxy, monkeypatch):
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.3)

    async def scenario(store):
        proxy.silence_open_connections()
        await store.commit(Change((1, 1, b"second")))
        assert await store.read(1) == [b"first", b"second"]

    patiently(proxy.url, scenario)


def test_closing_does_not_wait_for_a_silent_server(proxy, monkeypatch):
    monkeypatch.setattr(patient, "_CLOSING_SECONDS", 0.2)

    async def scenario(store):
        proxy.silence_open_connections()
        start = time.monotonic()
        store.hurry()
        for attempt in store.commit(Change((1, 1, b"second"))), store.get(*ROW):
            with pytest.raises(greenroom.StoreError, match="closing"):
                await attempt
        await store.close()
        assert time.monotonic() - start < remote.SILENCE_SECONDS / 2

    patiently(proxy.url, scenario)


def test_a_locked_file_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0.01)

    async def scenario(store):
        with closing(sqlite3.connect(tmp_path / "store.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            write = asyncio.ensure_future(store.commit(Change((1, 1, b"second"))))
            await asyncio.sleep(0.1)
            assert not write.done()
        await write

    patiently(tmp_path / "store.db", scenario)


def test_an_outage_past_the_limit_is_an_error_until_the_store_returns(monkeypatch):
    monkeypatch.setattr(patient, "OUTAGE_SECONDS", 0.05)
    inner = Fickle()

    async def scenario(store):
        inner.error = Unavailable("no route")
        for _ in range(2):
            with pytest.raises(greenroom.StoreError, match=r"no route.*away for 0.05 seconds"):
                await store.get(*ROW)
        inner.error = None
        await store.commit(Change((1, 1, b"second")))

    patiently(inner, scenario)


def test_a_refusal_ends_the_wait():
    inner = Fickle()

    async def scenario(store):
        inner.error = Unavailable("no route")
        read = asyncio.ensure_future(store.get(*ROW))
        await asyncio.sleep(0)
        inner.error = greenroom.StoreError("wrong password")
        with pytest.raises(greenroom.StoreError, match=r"^wrong password$"):
            await read

    patiently(inner, scenario)


def test_a_store_that_has_never_answered_is_not_waited_for(proxy):
    async def scenario(store):
        with pytest.raises(greenroom.StoreError, match="failed"):
            await store.get(*ROW)

    proxy.go_down()
    run(PatientStore(to_store(proxy.url)), scenario)


def test_a_wrong_password_is_a_refusal_and_no_outage(server):
    async def scenario(store):
        with pytest.raises(greenroom.StoreError) as caught:
            await store.get(*ROW)
        assert not isinstance(caught.value, Unavailable)

    run(server.url().replace("@", "x@"), scenario)
