"""Memory and threads for many idle agents: python benchmarks/many_agents.py [COUNT]. It reads /proc, so Linux only."""

import asyncio
import gc
import random
import sys
import threading
import time
from pathlib import Path

import greenroom


def resident_kb():
    gc.collect()
    return next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in line)


async def model(prompt):
    return f"saw {len(prompt['messages'])} ".ljust(200, "x")


async def main(count):
    async with greenroom.Runtime() as rt:
        await rt.spawn("warm", llm=model).aio.chat("hi")
        before, began = resident_kb(), time.perf_counter()
        agents = [rt.spawn(f"agent-{n}", llm=model) for n in range(count)]
        for n, agent in enumerate(agents):
            await agent.aio.chat(str(n).ljust(200, "q"))
        print(f"{count} agents, one exchange each: {time.perf_counter() - began:.1f} s")
        print(f"{(resident_kb() - before) / count:.1f} KB each, on {threading.active_count()} thread(s)")

        times = []
        for agent in random.sample(agents, min(count, 1000)):
            began = time.perf_counter()
            assert (await agent.aio.chat("again")).content.startswith("saw 3")
            times.append(time.perf_counter() - began)
        times.sort()
        print(f"a second turn: median {times[len(times) // 2] * 1e3:.2f} ms, slowest {times[-1] * 1e3:.2f} ms")
        began = time.perf_counter()
    print(f"close: {time.perf_counter() - began:.1f} s")


asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
