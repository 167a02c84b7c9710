"""One runtime's connection to the shared store: slow, sometimes failing, and cut off when its process dies."""

import asyncio

import greenroom


class Connection(greenroom.Store):
    def __init__(self, world):
        self._world = world
        self.is_dead = False

    async def commit(self, change):
        await self._travel()
        await self._world.store.commit(change)
        self._world.ledger.written(change)
        await self._travel()  # A failure now loses only the answer.

    async def read(self, stream, start=0):
        return await self._ask(self._world.store.read, stream, start)

    async def get(self, table, key):
        return await self._ask(self._world.store.get, table, key)

    async def scan(self, table, start=b"", stop=None, limit=None):
        return await self._ask(self._world.store.scan, table, start, stop, limit)

    async def close(self):
        pass

    async def _ask(self, method, *arguments):
        found = await method(*arguments)
        await self._travel()
        return found

    async def _travel(self):
        world, chance = self._world, self._world.random.random()
        if not self.is_dead:
            await asyncio.sleep(world.random.uniform(0, 5) if chance > 1 - world.slowness else chance * world.latency)
        if self.is_dead or chance < world.failures:
            raise greenroom.StoreError("a simulated failure")
