"""Notifications and heartbeats, as the stores carry them."""

import asyncio
import os
import random
import tempfile
import threading
import time
from contextlib import aclosing

import pytest

from greenroom.actors.stores import Change, MemoryStore, Unavailable, to_store
from greenroom.actors.stores.base import EVERYONE
from support import PATIENCE, wait_until
from support.servers import Redis, running
from support.storage import KEY, run

ONE, TWO = b"listen 1", b"\xff" * 8


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_listener_gets_its_own_and_everyones_whole_and_in_order(durable_store, key):
    large = random.Random(0).randbytes(100_000)

    async def scenario(sender, first, second):
        async with aclosing(first.listen(ONE)) as one, aclosing(second.listen(TWO)) as two, asyncio.timeout(PATIENCE):
            assert (await anext(one), await anext(two)) == (b"", b"")
            await sender.commit(Change((1, 0, b"entry"), notifications=[(ONE, b"same"), (ONE, b"same"), (ONE, large)]))
            assert await anext(one) == b"same"
            assert await first.read(1) == [b"entry"]
            await sender.commit(Change(notifications=[(EVERYONE, b"\0all")]))
            assert [await anext(one) for _ in range(3)] == [b"same", large, b"\0all"]
            assert await anext(two) == b"\0all"

    run(durable_store, scenario, connections=3, key=key)


def test_a_listener_is_seen_until_its_store_closes(durable_store):
    async def scenario(observer, store):
        async with aclosing(store.listen(TWO)) as payloads, asyncio.timeout(PATIENCE):
            await anext(payloads)
            assert (await observer.is_listening(TWO), await observer.is_listening(ONE)) == (True, False)
            await store.close()
            assert [payload async for payload in payloads] == []
            while await observer.is_listening(TWO):
                await asyncio.sleep(0.01)

    run(durable_store, scenario, connections=2)


def test_two_stores_on_one_server_do_not_hear_each_other(server):
    async def scenario(store):
        neighbour = to_store(server.new_store())
        async with aclosing(store.listen(ONE)) as own, aclosing(neighbour.listen(TWO)) as theirs:
            await anext(own), await anext(theirs)
            await neighbour.commit(Change(notifications=[(EVERYONE, b"theirs")]))
            await store.commit(Change(notifications=[(EVERYONE, b"own")]))
            assert (await anext(own), await anext(theirs)) == (b"own", b"theirs")
        await neighbour.close()

    run(server.new_store(), scenario)


def test_an_encrypted_store_sends_no_plain_text_and_takes_none(redis_server):
    url = redis_server.new_store()
    channel = f"{url.partition('prefix=')[2]}:channel:0:"

    async def scenario(store):
        async with aclosing(store.listen(ONE)) as payloads:
            await anext(payloads)
            client.publish(channel, b"\x91\xc4\x05plain")
            await store.commit(Change(notifications=[(EVERYONE, b"my private words")]))
            assert await anext(payloads) == b"my private words"

    with redis_server.client() as client, client.pubsub() as bystander:
        bystander.subscribe(channel)
        run(url, scenario, key=KEY)
        sealed = [bystander.get_message(timeout=PATIENCE)["data"] for _ in range(3)][-1]
    assert len(sealed) > 16
    assert b"private" not in sealed


def test_a_listener_is_told_when_its_connection_is_lost(proxy):
    async def scenario(store):
        payloads = store.listen(ONE)
        await anext(payloads)
        proxy.go_down()
        with pytest.raises(Unavailable):
            await anext(payloads)

    run(proxy.url, scenario)


def test_a_redis_user_without_channels_still_writes():
    async def scenario(store):
        assert [payload async for payload in store.listen(ONE)] == []
        await store.commit(Change((1, 0, b"entry"), notifications=[(EVERYONE, b"news")]))
        assert await store.read(1) == [b"entry"]

    with running(Redis) as server, server.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "resetchannels")
        run(server.url(), scenario)


def test_sqlite_uses_no_folder_of_sockets_that_others_can_enter_and_leaves_none(tmp_path, monkeypatch):
    async def scenario(store):
        async with aclosing(store.listen(ONE)) as payloads:
            await anext(payloads)
            [name] = os.listdir(temporary)
        wait_until(lambda: not os.listdir(temporary))
        os.mkdir(folder := os.path.join(temporary, name))
        os.chmod(folder, 0o755)
        assert [payload async for payload in store.listen(ONE)] == []

    with tempfile.TemporaryDirectory() as temporary:
        monkeypatch.setattr(tempfile, "tempdir", temporary)
        run(tmp_path / "store.db", scenario)


def test_a_store_with_only_the_five_methods_cannot_notify():
    async def scenario(store):
        assert [payload async for payload in store.listen(ONE)] == []
        assert not await store.is_listening(ONE)

    run(MemoryStore(), scenario)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_heartbeats_go_on_while_the_loop_is_blocked(durable_store, key):
    beats, enough = [], threading.Event()

    def heartbeat():
        beats.append(time.monotonic())
        if len(beats) > 3:
            return enough.set()
        return Change(rows={("owners", b"me"): b"%d" % len(beats)})

    async def scenario(store):
        await store.get("owners", b"me")
        beating = asyncio.create_task(store.keep_beating(heartbeat, 0.001))
        await asyncio.sleep(0)
        assert enough.wait(PATIENCE)
        beating.cancel()
        assert await store.get("owners", b"me") == b"3"

    run(durable_store, scenario, key=key)
