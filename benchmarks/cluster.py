"""Turns a second in one process, on one shard and on more, and what a call through a cluster adds.

python benchmarks/cluster.py [--store URL] [--shards 1 2] [--seconds 4]
"""

import argparse
import asyncio
import os
import time

from timing import answer, temporary_store, timed

import greenroom

CALLERS = 128
BURN_SECONDS = 0.002


async def burning(prompt):
    """Stands for tools and middleware that do some work in Python."""
    until = time.thread_time() + BURN_SECONDS
    while time.thread_time() < until:
        pass
    return "ok"


async def chunks(prompt):
    for _ in range(50_000):
        yield "x"


async def clock(prompt):
    return f"{os.getpid()} {time.process_time()}"


def cpu_seconds(runtime):
    """The caller's, and that of the other processes that host agents."""
    hosts = dict(runtime.kinds()["clock"](str(key)).chat("?").content.split() for key in range(32))
    return time.process_time(), sum(float(used) for process, used in hosts.items() if int(process) != os.getpid())


async def load(kind, seconds):
    """Conversations of ten turns."""
    deadline = time.perf_counter() + seconds

    async def caller(number):
        turns = 0
        while time.perf_counter() < deadline:
            if turns % 10 == 0:
                agent = kind(f"{number}.{turns}")
            await agent.aio.chat("hello")
            turns += 1
        return turns

    return sum(await asyncio.gather(*map(caller, range(CALLERS))))


def measure(label, runtime, seconds):
    run = time.time_ns()
    runtime.define("clock", llm=clock)
    print(label)
    for speed, llm in ("instant", answer), ("burning", burning):
        kind = runtime.define(f"{speed}{run}", llm=llm)
        before, began = cpu_seconds(runtime), time.perf_counter()
        turns = asyncio.run(load(kind, seconds))
        rate = turns / (time.perf_counter() - began)
        caller, shards = ((now - then) / turns * 1000 for then, now in zip(before, cpu_seconds(runtime), strict=True))
        print(f"  {speed:8} {rate:6.0f} turns/s; CPU a turn: caller {caller:.2f} ms, shards {shards:.2f} ms")
    agent = runtime.spawn(f"alone{run}", llm=answer)
    print(f"  one chat at a time: {timed(lambda: agent.chat('hello'), 200).wall * 1000:.2f} ms")
    agent.configure(llm=chunks)
    began = time.perf_counter()
    events = sum(1 for _ in agent.chat_stream("hello"))
    print(f"  one stream: {events / (time.perf_counter() - began):.0f} chunks/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a postgresql:// or redis:// URL; the default is a new SQLite file")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    with temporary_store() as file, greenroom.Runtime(arguments.store or file) as runtime:
        measure("Runtime", runtime, arguments.seconds)
    for shards in arguments.shards:
        with temporary_store() as file, greenroom.Cluster(store=arguments.store or file, shards=shards) as cluster:
            measure(f"Cluster(shards={shards})", cluster, arguments.seconds)


if __name__ == "__main__":
    main()
