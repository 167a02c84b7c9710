"""What storage costs: python benchmarks/stores.py [--store URL] [--key KEY] [--conversations N]

Without --store it uses temporary SQLite files. A store that is named should be empty, and keeps what is written.
"""

import argparse
import asyncio
import secrets

from timing import Timer, conversation, temporary_store

import greenroom
from greenroom.actors.journal.records import AGENTS, pack, unpack
from greenroom.actors.stores import Change, to_store

TEXT = "x" * 200


async def llm(prompt):
    return TEXT


def report(timer, label):
    print(f"{label:<56}{timer.wall * 1000:9.2f} ms{timer.cpu * 1000:9.2f} ms of CPU")


async def commits(location, key):
    """The first commits of a process are timed apart, since SQLite's log is still growing then."""
    store, stream = to_store(location, key), secrets.randbits(62)
    for first in (0, 200, 400):
        timer = Timer()
        for position in range(first, first + 200):
            change = Change((stream, position, TEXT.encode()), {("bench", b""): None if position % 2 else b"owner"})
            with timer:
                await store.commit(change)
        report(timer, f"a commit, of numbers {first + 1} to {first + 200}")
    await store.close()


async def turns(location, key):
    """The two sizes take turns, so that both meet the same load."""
    for window in (None, 20):
        async with greenroom.Runtime(location, key=key) as rt:
            timed = []
            for size in (100, 10_000):
                agent = rt.spawn(f"turns-{size}-{window}", llm=llm)
                await agent.aio.set_history(conversation(size, TEXT))
                timed.append((size, agent, Timer()))
            for _ in range(25):
                for _, agent, timer in timed:
                    with timer:
                        await agent.aio.chat(TEXT, window=window)
        for size, _, timer in timed:
            report(timer, f"a turn at {size:,} messages, {window or 'all'} in the prompt")


async def waking(location, key):
    async with greenroom.Runtime(location, key=key) as rt:
        agent, timer = rt.spawn("sleeper", llm=llm), Timer()
        for _ in range(100):
            await agent.aio.chat(TEXT)
        for _ in range(50):
            await agent.aio.stop()
            with timer:
                agent = rt.spawn("sleeper", llm=llm)
                assert (await agent.aio.status()).message_count == 200
    report(timer, "waking an agent of 200 messages")


async def throughput(location, key):
    async with greenroom.Runtime(location, key=key) as rt:
        agents, timer = [rt.spawn(f"busy-{n}", llm=llm) for n in range(100)], Timer()
        for _ in range(10):
            with timer:
                await asyncio.gather(*(agent.aio.chat(TEXT) for agent in agents))
    report(timer, "100 agents, one turn each, at once")


async def fill(location, key, conversations):
    """One real conversation, then copies of its journal under other names."""
    async with greenroom.Runtime(location, key=key) as rt:
        await rt.define("user", llm=llm)("0").aio.chat("Hello")
    store = to_store(location, key)
    entries = await store.read(unpack(await store.get(AGENTS, b"user/0"))[0])
    base = secrets.randbits(62)
    for first in range(1, conversations, 2000):
        changes = [
            Change((base + n, position, entry), None if position else {(AGENTS, b"user/%d" % n): pack([base + n])})
            for n in range(first, min(first + 2000, conversations))
            for position, entry in enumerate(entries)
        ]
        await asyncio.gather(*map(store.commit, changes))
    await store.close()


async def opening(location, key, conversations):
    await fill(location, key, conversations)
    timer = Timer()
    for n in range(5):
        async with greenroom.Runtime(location, key=key) as rt:
            with timer:
                users = rt.define("user", llm=llm)
                assert await rt.aio.pending() == []
                assert len(await users(str(conversations * n // 5)).aio.history()) == 2
    report(timer, f"opening {conversations:,} conversations, and reading one")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store")
    parser.add_argument("--key")
    parser.add_argument("--conversations", type=int, default=1_000_000)
    options = parser.parse_args()
    with temporary_store() as path:
        location = options.store or path
        for measure in (commits, turns, waking, throughput):
            await measure(location, options.key)
        await opening(location, options.key, options.conversations)


asyncio.run(main())
