"""The CPU time of `agent.timeline()` as a conversation grows, in all and on the runtime's loop."""

import asyncio
import time

from timing import Timer, answer

import greenroom


async def main() -> None:
    async with greenroom.Runtime() as rt:
        agent, turns = rt.spawn("a", llm=answer, window=0).aio, 0
        for size in (100, 1_000, 10_000):
            for _ in range(size - turns):
                await agent.chat("Hello")
            turns = size
            await agent.timeline()
            with Timer() as in_all, Timer(time.thread_time) as on_loop:
                for _ in range(10):
                    await agent.timeline()
            print(f"{size:>6} turns: {in_all.cpu * 100:.1f} ms, of which {on_loop.cpu * 100:.2f} ms on the loop")


asyncio.run(main())
