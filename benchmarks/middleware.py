"""What compaction and each built-in middleware add to a turn, in CPU time: python benchmarks/middleware.py"""

import asyncio

from timing import conversation, timed_async

import greenroom

TURNS = 200
RUNS = 7


async def model(prompt):
    return {"content": "ok", "usage": {"input_tokens": 100, "output_tokens": 1}}


async def turn_us(**options):
    async with greenroom.Runtime() as rt:
        agent = rt.spawn("agent", llm=model, **options)
        await agent.aio.chat("warm up")
        return (await timed_async(lambda: agent.aio.chat("hi"), TURNS)).cpu * 1e6


async def compact_ms(messages):
    async with greenroom.Runtime() as rt:
        compaction = greenroom.Compaction(context_window=8000)
        agent = rt.spawn("agent", llm=model, history=conversation(messages), compaction=compaction)
        await agent.aio.status()
        return (await timed_async(agent.aio.compact)).cpu * 1e3


CASES = {
    "nothing": {},
    "size checked": {"compaction": greenroom.Compaction(context_window=10**9)},
    "CallBudget": {"middleware": [greenroom.CallBudget(model_calls=9, tokens=10**9)]},
    "Retry": {"middleware": [greenroom.Retry()]},
    "Fallback": {"middleware": [greenroom.Fallback(model)]},
    "RateLimit": {"middleware": [greenroom.RateLimit(10**9, concurrent=8)]},
}


async def main():
    runs = [{name: await turn_us(**options) for name, options in CASES.items()} for _ in range(RUNS)]
    for name in CASES:
        print(f"{name:14}{min(run[name] for run in runs):7.0f} µs a turn")
    for messages in (10_000, 100_000):
        print(f"compacting {messages:,} messages: {await compact_ms(messages):.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
