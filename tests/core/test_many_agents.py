"""More conversations than a runtime keeps awake."""

import asyncio
import gc

import greenroom


def test_conversations_in_memory_outlast_their_actors():
    async def llm(prompt):
        return f"saw {len(prompt['messages'])}"

    async def main():
        async with greenroom.Runtime() as rt:
            desk = rt.define("desk", llm=llm, system="Be brief. " * 20)
            for number in range(1200):
                await desk(str(number)).aio.chat("hello")
            gc.collect()
            assert {(await desk(str(number)).aio.chat("again")).content for number in range(0, 1200, 40)} == {"saw 3"}
            first = desk("1").aio
            assert (await first.prompt((await first.timeline())[0].spans[0].id))["system"].startswith("Be brief.")
            assert (await rt.aio.stats()).restarts == 0

    asyncio.run(main())
