"""Bare pydantic-monty, for the ``snippet`` workload: the sandbox alone, with no agent around it."""

from workloads import add, main

# isort: split

from pydantic_monty import AsyncMonty


async def snippets(think, ready, count):
    async with AsyncMonty() as pool:
        for _ in range(count):
            await think()
            async with pool.checkout() as session:
                ready(str(await session.feed_run("await add(a=1, b=2)", external_lookup={"add": add})))


main(snippets=snippets)
