"""What tracing adds to a turn, and what listing many agents takes, in CPU time: python benchmarks/telemetry.py"""

import asyncio

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from timing import timed_async

import greenroom
from greenroom.protocol.usage import ModelCall, Tokens

TURNS = 200
RUNS = 5
AGENTS = 100_000
COUNTS = {"input_tokens": 100, "output_tokens": 1}


async def model(prompt):
    return {"content": "ok", "usage": Tokens(COUNTS, [ModelCall("openai:gpt-4o", **COUNTS)])}


async def cpu_us(work, times):
    await work()
    return (await timed_async(work, times)).cpu * 1e6


async def turn_us(middleware):
    async with greenroom.Runtime(middleware=middleware) as rt:
        agent = rt.spawn("agent", llm=model, window=2)
        return await cpu_us(lambda: agent.aio.chat("hi"), TURNS)


async def main():
    sdk = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    cases = {"unused": [], "no SDK": [greenroom.Telemetry()], "SDK": [greenroom.Telemetry(**sdk)]}
    for name, middleware in cases.items():
        print(f"a turn, {name}: {min([await turn_us(middleware) for _ in range(RUNS)]):.0f} us")
    async with greenroom.Runtime() as rt:
        kind = rt.define("kind")
        for number in range(AGENTS):
            kind(str(number))
        print(f"stats, {AGENTS} agents: {await cpu_us(rt.aio.stats, RUNS):.0f} us")
        print(f"a page of summaries: {await cpu_us(rt.aio.summaries, RUNS):.0f} us")


asyncio.run(main())
