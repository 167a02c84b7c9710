"""The CPU time of `agent.timeline()` as a conversation grows, in all and on the runtime's loop."""

import asyncio
import time

import greenroom


async def main() -> None:
    async with greenroom.Runtime() as rt:
        agent, turns = rt.spawn("a", llm=answer, window=0).aio, 0
        for size in (100, 1_000, 10_000):
            for _ in range(size - turns):
                await agent.chat("Hello")
            turns = size
            await agent.timeline()
            in_all, on_loop = time.process_time(), time.thread_time()
            for _ in range(10):
                await agent.timeline()
            in_all, on_loop = time.process_time() - in_all, time.thread_time() - on_loop
            print(f"{size:>6} turns: {in_all * 100:.1f} ms, of which {on_loop * 100:.2f} ms on the loop")


async def answer(_prompt: object) -> str:
    return "Hello to you"


asyncio.run(main())
