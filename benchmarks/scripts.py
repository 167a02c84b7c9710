"""What a user's script costs in a worker, and what a runaway costs everybody else.

    python benchmarks/scripts.py [turns] [crowd] [runaways]

Processor time is that of the host and its workers together. Compare figures only within one run.
"""

from __future__ import annotations

import asyncio
import statistics
import sys
import time

from timing import answer, use_test_support

import greenroom

use_test_support()
from support.sandbox import RUNAWAYS, cpu_seconds, workers_of  # noqa: E402

SCRIPT = """
async function chat(message) {
  host.append(message);
  let reply = {role: "assistant", content: "ok"};
  if (message === "a handler") reply.content = await host.call("answer", message);
  if (message === "the model") reply = await host.llm();
  host.append(reply);
  return reply;
}
function fill(count) {
  for (let i = 0; i < count; i++) host.append({role: i % 2 ? "assistant" : "user", content: "word ".repeat(40)});
}
"""
LAPS, AGENTS, TURNS = 5, 6, 15


def processor_seconds() -> float:
    return time.process_time() + sum(map(cpu_seconds, workers_of()))


async def turns(rt: greenroom.Runtime) -> None:
    """Each agent takes only a few turns, so that its history stays near the stated length."""
    kinds = [("nothing", 10), ("a handler", 10), ("a handler", 1000), ("the model", 10)]
    cases = [(*kind, trusted) for kind in kinds for trusted in (True, False)]
    elapsed: dict[object, list[float]] = {case: [] for case in cases}
    processor = dict.fromkeys(cases, 0.0)
    for lap in range(LAPS):
        for case in cases:
            calls, messages, trusted = case
            options = {"llm": answer, "handlers": {"answer": answer}, "script": SCRIPT, "trusted": trusted}
            agents = [rt.spawn(f"{case}-{lap}-{i}", **options) for i in range(AGENTS)]
            for agent in agents:
                await agent.aio.call("fill", messages)
            before = processor_seconds()
            for agent in agents * TURNS:
                began = time.perf_counter()
                await agent.aio.chat(calls)
                elapsed[case].append(time.perf_counter() - began)
            processor[case] += processor_seconds() - before
            for agent in agents:
                await agent.aio.stop()
    print("A turn that calls   messages   where     median µs   processor µs")
    for case in cases:
        median, mean = statistics.median(elapsed[case]), processor[case] / len(elapsed[case])
        print(f"{case[0]:20}{case[1]:8}   {'trusted' if case[2] else 'worker':7}{median * 1e6:12.0f}{mean * 1e6:15.0f}")


async def crowd(rt: greenroom.Runtime, count: int = 1000) -> None:
    everybody = asyncio.Barrier(count)

    async def slow_llm(prompt: object) -> str:
        await everybody.wait()
        return "ok"

    kind = rt.define("crowd", llm=slow_llm, script=SCRIPT)
    began, before = time.perf_counter(), processor_seconds()
    await asyncio.gather(*(kind(str(i)).aio.chat("the model") for i in range(count)))
    megabytes = sum(worker.memory_info().rss for worker in workers_of()) / 2**20
    print(
        f"{count} scripted agents, all mid-turn at once: {len(workers_of())} workers, {megabytes:.0f} MB in them, "
        f"{time.perf_counter() - began:.2f} s, {processor_seconds() - before:.2f} s of processor"
    )


async def runaways(rt: greenroom.Runtime) -> None:
    bystander = rt.spawn("bystander", llm=answer)
    await bystander.aio.chat("warm")
    print("Runaway, with a limit of 0.5 s          ended after s   longest built-in turn ms")
    for name, body in RUNAWAYS.items():
        agent = rt.spawn(name, script=f"async function run() {{ {body} }}", limits=greenroom.Limits(script_seconds=0.5))
        began, longest = time.perf_counter(), 0.0
        running = asyncio.create_task(agent.aio.call("run"))
        while not running.done():
            sent = time.perf_counter()
            await asyncio.sleep(0.005)  # Timed too, so that a stall of the loop between turns is seen.
            await bystander.aio.chat("hello")
            longest = max(longest, time.perf_counter() - sent - 0.005)
        assert isinstance(running.exception(), greenroom.LimitExceeded), name
        print(f"{name:40}{time.perf_counter() - began:13.2f}{longest * 1e3:27.1f}")


async def main(names: list[str]) -> None:
    for part in (turns, crowd, runaways):
        if part.__name__ in names or not names:
            async with greenroom.Runtime() as rt:
                await part(rt)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
