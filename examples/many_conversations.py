"""One definition for a thousand conversations, on the application's own event loop."""

import asyncio

import greenroom


async def model(prompt):
    await asyncio.sleep(0.05)
    return f"This ticket has {len(prompt['messages'])} messages."


async def main():
    async with greenroom.Runtime() as rt:
        support = rt.define("support", llm=model, system="You answer support tickets.")
        replies = await asyncio.gather(*(support(f"ticket-{n}").aio.chat("It is broken.") for n in range(1000)))
        print(len(replies), "tickets answered")
        print((await support("ticket-17").aio.chat("Still broken.")).content)


asyncio.run(main())
