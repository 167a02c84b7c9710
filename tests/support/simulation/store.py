"""One runtime's connection to the shared store: slow, sometimes failing or away, and cut off when its process dies."""

import asyncio

import greenroom
from greenroom.actors.stores.base import EVERYONE, Conflict, Unavailable


class Connection(greenroom.Store):
    def __init__(self, world):
        self._world = world
        self._away_until = 0
        self._address = self._inbox = None
        self.is_dead = False

    def go_away(self, seconds):
        self._away_until = max(self._away_until, self._world.loop.time() + seconds)
        self.hang_up()

    def hang_up(self):
        """What has not reached the listener yet is lost."""
        if self._world.listeners.pop(self._address, None):
            self._inbox.put_nowait((0, None))

    async def commit(self, change):
        world = self._world
        await self._travel("before a write")
        try:
            await world.store.commit(change)
        except Conflict:
            if world.random.random() < 0.5:
                self._notify(change)
            raise
        world.ledger.written(change)
        self._notify(change)
        await self._travel("after a write")  # A failure now loses only the answer.

    async def read(self, stream, start=0):
        return await self._ask(self._world.store.read, stream, start)

    async def get(self, table, key):
        return await self._ask(self._world.store.get, table, key)

    async def scan(self, table, start=b"", stop=None, limit=None):
        return await self._ask(self._world.store.scan, table, start, stop, limit)

    async def listen(self, address):
        world = self._world
        if not world.notifies:
            world.ledger.struck["no notifications"] += 1
            return
        await self._travel("at a read")
        self._address, self._inbox = address, (inbox := asyncio.Queue())
        world.listeners[address] = inbox
        try:
            yield b""
            while True:
                due, payload = await inbox.get()
                await asyncio.sleep(due - world.loop.time())
                if self.is_dead or world.listeners.get(address) is not inbox:
                    world.ledger.struck["listener cut off"] += 1
                    raise Unavailable("a simulated loss of the connection")
                world.ledger.struck["notification heard"] += 1
                yield payload
        finally:
            world.listeners.pop(address, None)

    async def is_listening(self, address):
        await self._travel("at a read")
        self._world.ledger.struck["asked who listens"] += 1
        return address in self._world.listeners

    async def close(self):
        pass

    def _notify(self, change):
        world = self._world
        for to, payload in change.notifications or ():
            for inbox in [inbox for address, inbox in world.listeners.items() if to in (address, EVERYONE)]:
                chance = world.random.random()
                if chance < world.losses:
                    world.ledger.struck["notification lost"] += 1
                elif chance > 1 - world.lateness:
                    world.ledger.struck["notification late"] += 1
                    inbox.put_nowait((world.loop.time() + world.random.uniform(0, 3), payload))
                else:
                    inbox.put_nowait((world.loop.time() + chance * world.latency, payload))

    async def _ask(self, method, *arguments):
        found = await method(*arguments)
        await self._travel("at a read")
        return found

    async def _travel(self, moment):
        world, chance = self._world, self._world.random.random()
        if not self.is_dead:
            await asyncio.sleep(world.random.uniform(0, 5) if chance > 1 - world.slowness else chance * world.latency)
        if not self.is_dead and (left := world.stalled_until - world.loop.time()) > 0:
            world.ledger.struck["store stalled"] += 1
            await asyncio.sleep(left + chance * world.latency)
        if self.is_dead or chance < world.failures:
            raise greenroom.StoreError("a simulated failure")
        if world.loop.time() < self._away_until:
            world.ledger.struck[f"outage {moment}"] += 1
            raise Unavailable("a simulated outage")
