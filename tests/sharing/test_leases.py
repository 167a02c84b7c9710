"""Who is taken over and when, and what callers see of an outage, in virtual time."""

import asyncio

import pytest

import greenroom
from greenroom.actors.sharing import leases
from greenroom.actors.stores import MemoryStore, Unavailable
from greenroom.testing import call
from support.durable import calling
from support.simulation.time import VirtualClock, VirtualLoop


class Link(greenroom.Store):
    """One runtime's way to a shared store."""

    def __init__(self, shared):
        self.shared = shared
        self.error = None
        self.may_write = asyncio.Event()
        self.may_write.set()
        self.sees_connections = False

    async def commit(self, change):
        await self.may_write.wait()
        await self._ask(self.shared.commit, change)

    async def read(self, *arguments):
        return await self._ask(self.shared.read, *arguments)

    async def get(self, *arguments):
        return await self._ask(self.shared.get, *arguments)

    async def scan(self, *arguments):
        return await self._ask(self.shared.scan, *arguments)

    async def is_listening(self, address):
        return self.sees_connections

    async def close(self):
        pass

    async def _ask(self, method, *arguments):
        await asyncio.sleep(0.01)
        if self.error:
            raise self.error
        return await method(*arguments)


class Pair:
    """The first runtime is in a tool call that lasts until `finish` is set, and the second stands by."""

    async def start(self):
        self.loop, self.store, self.finish = asyncio.get_running_loop(), MemoryStore(), asyncio.Event()
        self.links = [Link(self.store), Link(self.store)]
        self.runtimes = [greenroom.Runtime(link, loop=self.loop, clock=VirtualClock(self.loop)) for link in self.links]
        options = {"llm": calling(call("charge")), "tools": [greenroom.tool(self.charge, timeout=500)]}
        self.kind, self.standby = (runtime.define("k", **options) for runtime in self.runtimes)
        self.turn = self.kind("a").send("go")
        await asyncio.sleep(2)

    async def charge(self) -> str:
        await self.finish.wait()
        return "receipt"

    async def seconds_to_takeover(self):
        began = self.loop.time()
        while await self.store.scan("open"):
            await asyncio.sleep(0.1)
        return self.loop.time() - began

    def fail(self, error):
        for link in self.links:
            link.error = error


def play(scenario):
    async def main():
        await (pair := Pair()).start()
        async with asyncio.timeout(1000):
            await scenario(pair)
        for runtime in pair.runtimes:
            await runtime.aio.close()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


@pytest.mark.parametrize(("is_connected", "least"), [(False, 2.5), (True, 14.5)])
def test_a_silent_owner_is_taken_over_and_its_row_removed(is_connected, least):
    async def scenario(pair):
        pair.links[0].error, pair.links[1].sees_connections = Unavailable("cut off"), is_connected
        assert least < await pair.seconds_to_takeover() < least + 2.5
        await asyncio.sleep(3)
        assert len(await pair.store.scan("owners")) == 1

    play(scenario)


@pytest.mark.parametrize("seconds", [1, 4, 10, 100])
@pytest.mark.parametrize("fault", ["outage", "writes stall"])
def test_a_stall_that_all_share_is_only_a_delay_even_if_the_owner_returns_last(fault, seconds):
    async def scenario(pair):
        for link in pair.links:
            link.may_write.clear() if fault == "writes stall" else pair.fail(Unavailable("away"))
        pair.finish.set()
        await asyncio.sleep(seconds)
        for link in reversed(pair.links):
            link.error = link.may_write.set()
            await asyncio.sleep(min(seconds, 10) / 2)
        assert (await pair.turn).content == "receipt"

    play(scenario)


def test_the_heartbeat_stops_once_the_loop_has_made_no_progress_for_a_minute(monkeypatch):
    async def never_runs_again(self):
        await asyncio.Future()

    monkeypatch.setattr(leases.Leases, "_tick", never_runs_again)

    async def scenario(pair):
        assert 60 < await pair.seconds_to_takeover() < 65

    play(scenario)


def test_the_row_of_an_owner_that_vanished_while_idle_is_removed():
    async def scenario(pair):
        pair.finish.set()
        await pair.turn
        pair.links[0].error = greenroom.StoreError("killed")
        await asyncio.sleep(200)
        assert len(await pair.store.scan("owners")) == 1
        await asyncio.sleep(110)
        assert await pair.store.scan("owners") == []

    play(scenario)


def test_after_a_long_outage_each_caller_is_told_whether_its_message_was_accepted():
    async def scenario(pair):
        pair.fail(Unavailable("away"))
        began, turns = (
            pair.loop.time(),
            [pair.turn, pair.kind("a").send("being written"), pair.kind("b").send("unread")],
        )
        errors = await asyncio.gather(*(turn for turn in turns), return_exceptions=True)
        assert 120 <= pair.loop.time() - began < 122
        assert [(type(error), error.accepted) for error in errors] == [
            (greenroom.StoreError, accepted) for accepted in (True, None, False)
        ]
        for error, words in zip(errors, ["was accepted", "may have been accepted", "was not accepted"], strict=True):
            assert words in str(error)

    play(scenario)


def test_closing_does_not_wait_out_an_outage():
    async def scenario(pair):
        pair.fail(Unavailable("away"))
        began = pair.loop.time()
        await pair.runtimes[0].aio.close(drain=2)
        assert 2 < pair.loop.time() - began < 6
        with pytest.raises(greenroom.Error):
            await pair.turn

    play(scenario)
