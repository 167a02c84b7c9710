"""One runtime deletes an agent while another uses it, at each step of the deletion."""

import asyncio
from functools import partial
from itertools import count

import pytest

import greenroom
from greenroom.actors.stores import MemoryStore
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, teams, wait_until
from support.simulation.time import VirtualClock, VirtualLoop

TABLES = ("agents", "open", "due", "pending", "decisions", "schedules", "tasks", "prompts", "used_prompts")
RULES = "Be brief. " * 20


class Link(greenroom.Store):
    """One runtime's way to a shared store. It holds up the first call that `stops_at` picks, until `go` is set."""

    def __init__(self, shared):
        self.shared, self.stops_at, self.holds_all = shared, None, False
        self.stopped, self.go = asyncio.Event(), asyncio.Event()

    async def commit(self, change):
        await self._ask(self.shared.commit, change)

    async def read(self, *arguments):
        return await self._ask(self.shared.read, *arguments)

    async def get(self, *arguments):
        return await self._ask(self.shared.get, *arguments)

    async def scan(self, *arguments):
        return await self._ask(self.shared.scan, *arguments)

    async def close(self):
        pass

    async def _ask(self, method, *arguments):
        if self.stops_at and not self.stopped.is_set() and self.stops_at(*arguments):
            self.stopped.set()
            await self.go.wait()
        if self.holds_all:
            await self.go.wait()
        await asyncio.sleep(0)
        return await method(*arguments)


class Pair:
    """The worker has the agent's code, and the desk deletes it."""

    def __init__(self):
        loop, self.store = asyncio.get_running_loop(), MemoryStore()
        self.workers_link, self.desks_link = links = Link(self.store), Link(self.store)
        self.worker, self.desk = (greenroom.Runtime(link, loop=loop, clock=VirtualClock(loop)) for link in links)

    async def delete_up_to(self, step):
        """Begin to delete `k/a`, and stop before that many calls to the store have been made."""
        agent, steps = await self.desk.aio.get("k/a"), count()
        self.desks_link.stops_at = lambda *_: next(steps) == step
        self.deletion = asyncio.create_task(agent.aio.delete())
        while not (self.deletion.done() or self.desks_link.stopped.is_set()):
            await asyncio.sleep(0.001)

    async def finish_deleting(self):
        self.desks_link.go.set()
        await self.deletion

    async def rows(self):
        return [(table, *row) for table in TABLES for row in await self.store.scan(table)]


def play(scenario, *arguments, loop_factory=VirtualLoop):
    async def main():
        pair = Pair()
        try:
            async with asyncio.timeout(PATIENCE):
                await scenario(pair, *arguments)
        finally:
            pair.workers_link.go.set(), pair.desks_link.go.set()
            await pair.worker.aio.close(), await pair.desk.aio.close()
        return pair

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(main())


def at_each_step(scenario, **settings):
    step = 0
    while play(scenario, step, **settings).desks_link.stopped.is_set():
        step += 1
    assert step > 10


async def remember(prompt):
    last = prompt["messages"][-1]
    return "Noted" if last["role"] == "tool" else call("remember", text=last["content"])


async def fill(agent, word):
    await agent.aio.schedule(greenroom.Schedule(word, every=3600, prompt="Go"))
    await agent.aio.chat(word)


async def belongings(pair, agent):
    """Its memories, its schedules, and how often the store has its system prompt."""
    return (
        [entry.text for entry in await pair.worker.memory(agent.name).aio.recent()],
        [schedule.name for schedule, _ in await agent.aio.schedules()],
        sum(RULES.encode() in text for _, text in await pair.store.scan("prompts")),
    )


def test_a_new_agent_of_the_name_keeps_all_of_its_own_and_gets_nothing_of_the_old_ones():
    async def scenario(pair, step):
        agent = pair.worker.define("k", llm=remember, system=RULES, tools=[greenroom.Memory()])("a")
        await fill(agent, "old")
        await pair.delete_up_to(step)
        if await agent.aio.history():
            await fill(agent, "late")
            await pair.finish_deleting()
            assert await belongings(pair, agent) == ([], [], 0)
        else:
            await fill(agent, "new")
            await pair.finish_deleting()
            assert await belongings(pair, agent) == (["new"], ["new"], 1)

    at_each_step(scenario, loop_factory=None)  # Memory uses threads, and so needs real time.


def boss(how):
    """The options of an agent whose child's child asks for approval."""
    return teams.boss_of(teams.boss_of(teams.payer([], expires=3600) | {"system": RULES}), background=how == "task")


@pytest.mark.parametrize("how", ["sub-agent", "task"])
def test_children_that_begin_during_a_deletion_go_with_it(how):
    async def scenario(pair, step):
        options, go = boss(how), asyncio.Event()

        async def slow(prompt):
            await go.wait()
            return "Done" if teams.results_of(prompt) else call("worker", task="bob")

        pair.worker.define("k", **options | {"llm": slow})("a").send("Go")
        await asyncio.sleep(1)
        await pair.delete_up_to(step)
        go.set()
        await asyncio.sleep(1)
        await pair.finish_deleting()
        assert await pair.rows() == []

    at_each_step(scenario)


def is_birth(depth, change, *_):
    rows = getattr(change, "rows", None) or {}
    return any(table == "agents" and key.count(b"/~") == depth for table, key in rows)


@pytest.mark.parametrize("how", ["sub-agent", "task", "tool task"])
def test_a_child_that_has_done_its_work_and_been_erased_is_not_begun_again_by_a_late_write(how):
    paid = []

    async def pay(task: str) -> str:
        paid.append(task)
        return "paid"

    async def model(prompt):
        has_called = any("tool_calls" in message for message in prompt["messages"])
        return "Done" if has_called else call("worker", task="bob")

    tool = greenroom.tool(pay, name="worker", background=how == "tool task")
    if how != "tool task":
        tool = greenroom.SubAgent({"llm": model, "tools": [tool]}, name="worker", background=how == "task")

    async def scenario(pair):
        pair.workers_link.stops_at = partial(is_birth, 1)
        pair.worker.define("k", llm=model, tools=[tool])("a").send("Go")
        await pair.workers_link.stopped.wait()
        pair.workers_link.holds_all = True
        pair.desk.define("k", llm=model, tools=[tool])
        await asyncio.sleep(PATIENCE / 2)
        assert (paid, [key for key, _ in await pair.store.scan("agents")]) == (["bob"], [b"k/a"])
        pair.workers_link.go.set()
        await asyncio.sleep(PATIENCE / 4)
        assert (paid, [key for key, _ in await pair.store.scan("agents")]) == (["bob"], [b"k/a"])

    play(scenario)


@pytest.mark.parametrize("has_namesake", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("how", ["sub-agent", "task"])
def test_a_child_whose_first_write_comes_after_the_deletion_is_never_stored(how, depth, has_namesake):
    async def scenario(pair):
        pair.workers_link.stops_at = partial(is_birth, depth)
        pair.worker.define("k", **boss(how))("a").send("bob")
        await pair.workers_link.stopped.wait()
        await (await pair.desk.aio.get("k/a")).aio.delete()
        if has_namesake:
            await pair.desk.define("k", llm=ScriptedModel("Hello"))("a").aio.chat("Hi")
        before = await pair.rows()
        pair.workers_link.go.set()
        for _ in range(2000):
            await asyncio.sleep(0.001)
            assert await pair.rows() == before

    play(scenario)


def test_a_deletion_that_is_cut_off_has_done_nothing_or_is_finished_by_another_runtime():
    async def scenario(pair, step):
        agent = pair.worker.define("k", **boss("sub-agent"))("a")
        await fill(agent, "bob")
        before = await pair.rows()
        await pair.delete_up_to(step)
        assert bool(await agent.aio.pending()) == bool(await agent.aio.history())
        await asyncio.sleep(2)
        assert await pair.rows() == (before if await agent.aio.history() else [])

    at_each_step(scenario)


def test_a_runtime_without_the_agents_code_finishes_its_deletion():
    async def scenario(pair, step):
        await fill(pair.worker.define("k", **boss("sub-agent"))("a"), "bob")
        await pair.worker.aio.close()
        before = await pair.rows()
        await pair.delete_up_to(step)
        loop = asyncio.get_running_loop()
        pair.worker = greenroom.Runtime(Link(pair.store), loop=loop, clock=VirtualClock(loop))
        pair.worker.define("other")
        await asyncio.sleep(2)
        assert await pair.rows() in (before, [])

    at_each_step(scenario)


def test_a_running_turn_stops_and_its_history_is_gone_once_another_runtime_has_deleted_its_agent(durable_store):
    stall = teams.Stall()
    with greenroom.Runtime(durable_store) as worker, greenroom.Runtime(durable_store) as desk:
        agent = worker.spawn("a", **stall.options)
        turn = agent.send("secret")
        assert stall.began.wait(PATIENCE)
        wait_until(lambda: worker._registry.ports.channel.is_live)
        desk.get("a").delete()
        assert stall.cancelled.wait(PATIENCE)
        with pytest.raises(greenroom.AgentStopped, match="deleted"):
            turn.result()
        assert agent.history() == []
