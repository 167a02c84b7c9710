"""What every store promises, with and without encryption."""

import asyncio
import random

import pytest

import greenroom
from greenroom.actors.journal.records import pack
from greenroom.actors.stores import Change, MemoryStore, to_store
from greenroom.actors.stores.base import snapshot_key
from support import said
from support.storage import KEY, applies, run

ROW, OTHER = ("table", b"row"), ("table", b"other")


def test_a_stream_takes_an_entry_only_at_its_end(store):
    async def scenario(store):
        stream = 2**63 - 1
        assert await store.read(stream) == []
        tries = [(1, b"early"), (0, b"\0\xff"), (0, b"again"), (2, b"gap"), (1, b"")]
        assert [await applies(store, Change((stream, *entry))) for entry in tries] == [False, True, False, False, True]
        assert [await store.read(stream, start) for start in range(4)] == [[b"\0\xff", b""], [b""], [], []]
        assert await store.read(stream - 1) == []

    run(store, scenario)


def test_a_dropped_stream_refuses_its_old_writer(store):
    async def scenario(store):
        for stream in (1, 2):
            await store.commit(Change((stream, 0, b"entry")))
        await store.commit(Change(drop=1))
        assert not await applies(store, Change((1, 1, b"late")))
        assert (await store.read(1), await store.read(2)) == ([], [b"entry"])

    run(store, scenario)


def test_a_change_that_conflicts_writes_nothing_and_spares_its_batch(store):
    async def scenario(store):
        await store.commit(Change((1, 0, b"kept"), {ROW: b""}))
        changes = [
            Change((2, 0, b"no"), {OTHER: b"no"}, expect={ROW: None}, drop=1),
            Change((3, 0, b"yes"), expect={ROW: b"", OTHER: None}),
            Change((1, 0, b"no"), {ROW: None}, drop=1),
            Change(rows={ROW: b"no"}, expect={OTHER: b""}),
            Change(),
        ]
        assert await asyncio.gather(*(applies(store, c) for c in changes)) == [False, True, False, False, True]
        assert [await store.read(stream) for stream in (1, 2, 3)] == [[b"kept"], [], [b"yes"]]
        assert await store.scan("table") == [(b"row", b"")]

    run(store, scenario)


def test_large_values_and_long_keys_come_back_whole(store):
    async def scenario(store):
        value, key = random.Random(0).randbytes(3_000_000), random.Random(1).randbytes(2600)
        await store.commit(Change((1, 0, value), {("table", key): value}))
        assert await store.read(1) == [await store.get("table", key)] == [value]

    run(store, scenario)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_random_operations_give_what_the_memory_store_gives(durable_store, key):
    pick = random.Random(4).choice
    keys = [b"", b"\0", b"a", b"a\0", b"a\xff", b"a\xff\xff", b"b", b"(", b"+", b"\xff"]
    tables = ["one", "one:a", "it's ü"]

    def rows(most):
        return {(pick(tables), pick(keys)): pick([None, None, b"", b"\0x"]) for _ in range(pick(range(most + 1)))}

    async def scenario(store):
        model = MemoryStore()
        for _ in range(120):
            append = pick([None, (pick([1, 2]), pick(range(3)), pick(keys))])
            change = Change(append, rows(3), rows(1), pick([None] * 10 + [1, 2]))
            assert await applies(store, change) == await applies(model, change)
            for method, *arguments in [
                ("read", pick([1, 2]), pick(range(3))),
                ("get", pick(tables), pick(keys)),
                ("scan", pick(tables), pick(keys), pick([None, *keys]), pick([None, 0, 1, 3])),
                ("scan_prefix", pick(tables), pick(keys)),
            ]:
                assert await getattr(store, method)(*arguments) == await getattr(model, method)(*arguments)

    run(durable_store, scenario, key=key)


def test_of_several_connections_exactly_one_wins_each_race(durable_store):
    async def scenario(*stores):
        for n in range(20):
            row = ("claims", b"%d" % n)
            for change in (
                lambda who, n=n: Change((1, n, who)),
                lambda who, row=row: Change(rows={("winners", who): b"", row: who}, expect={row: None}),
            ):
                won = await asyncio.gather(*(applies(s, change(b"%d" % i)) for i, s in enumerate(stores)))
                assert sum(won) == 1
            assert await stores[0].get(*row) == b"%d" % won.index(True)
        assert len(await stores[0].read(1)) == 20

    run(durable_store, scenario, connections=4)


def test_two_changes_that_each_expect_the_others_row_to_be_absent_never_both_apply(durable_store):
    async def scenario(first, second):
        for n in range(30):
            a, b = ("table", b"a%d" % n), ("table", b"b%d" % n)
            racing = (
                applies(first, Change(None, {a: b""}, {b: None})),
                applies(second, Change(None, {b: b""}, {a: None})),
            )
            assert sum(await asyncio.gather(*racing)) == 1

    run(durable_store, scenario, connections=2)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_counters_shared_by_connections_lose_no_update(durable_store, key):
    async def count(store, row):
        for _ in range(5):
            while True:
                seen = await store.get(*row)
                if await applies(store, Change(rows={row: b"%d" % (int(seen or 0) + 1)}, expect={row: seen})):
                    break

    async def scenario(first, second):
        rows = [("table", b"%d" % n) for n in range(6)]
        await asyncio.gather(*(count(first, row) for row in rows), *(count(second, row) for row in reversed(rows)))
        assert [value for _, value in await first.scan("table")] == [b"10"] * 6

    run(durable_store, scenario, connections=2, key=key)


def test_closing_finishes_waiting_work_and_refuses_more(durable_store):
    async def scenario(store, other):
        writes = [asyncio.ensure_future(store.commit(Change((n, 0, b"entry")))) for n in range(1, 700)]
        await asyncio.sleep(0)
        writes.pop(0).cancel()
        await store.close()
        await asyncio.gather(*writes)
        assert await other.read(699) == [b"entry"]
        with pytest.raises(greenroom.StoreError, match="is closed"):
            await store.get(*ROW)

    run(durable_store, scenario, connections=2)


def test_a_store_that_may_not_be_made_is_not(durable_store):
    for _ in range(2):
        with (
            greenroom.Runtime(to_store(durable_store, create=False)) as rt,
            pytest.raises(greenroom.StoreError, match="does not exist"),
        ):
            rt.agents()


def test_a_conversation_goes_on_in_the_next_runtime(durable_store):
    for text in ("one", "two"):
        with greenroom.Runtime(durable_store) as rt:
            agent = rt.spawn("ü/\0'", llm=lambda prompt: str(len(prompt["messages"])))
            agent.chat(text)
            history = said(agent)
    assert history == [("user", "one"), ("assistant", "1"), ("user", "two"), ("assistant", "3")]


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_named_stream_is_read_from_its_latest_snapshot(store, key):
    async def scenario(store):
        for stream in (5, 2**62, 2**62 + 1, 2**63 - 1):
            name, entries = b"%d" % stream, [b"a", b"b", b"c", b"d"]
            assert await store.read_named("names", name) is None
            await store.commit(Change(rows={("names", name): pack([stream])}))
            assert await store.read_named("names", name, 0, "snapshots") == (stream, (0, [], None))
            for position, entry in enumerate(entries):
                await store.commit(Change((stream, position, entry)))
            await store.commit(Change(rows={("snapshots", snapshot_key(stream, at)): b"at %d" % at for at in (1, 3)}))
            for start, snapshots, tail in [
                (0, None, (0, entries, None)),
                (0, "snapshots", (3, [b"d"], b"at 3")),
                (2, "snapshots", (3, [b"d"], b"at 3")),
                (3, "snapshots", (3, [b"d"], None)),
                (4, "snapshots", (4, [], None)),
            ]:
                assert await store.read_named("names", name, start, snapshots) == (stream, tail)
                assert await store.read_tail(stream, start, snapshots) == tail
        for damaged in b"", b"\xc1", pack("text"), pack([-1]):
            await store.commit(Change(rows={("names", b"damaged"): damaged}))
            with pytest.raises(greenroom.StoreError, match="damaged"):
                await store.read_named("names", b"damaged")

    run(store, scenario, key=key)
