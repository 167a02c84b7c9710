"""One seeded run: users act at random while faults strike, then the faults stop and everything must come to rest."""

import asyncio
import gc
import itertools
import logging
from collections import Counter
from contextlib import contextmanager, suppress
from random import Random
from unittest import mock

import greenroom
from greenroom.actors.agent.messages import Sleep
from greenroom.actors.journal import folding, prompts, records, snapshots
from greenroom.actors.stores import MemoryStore
from greenroom.actors.turn import turn as turns
from greenroom.actors.turn import warmth
from greenroom.protocol.names import lasting_name
from support.simulation.ledger import Ledger
from support.simulation.process import Process, Watchful
from support.simulation.time import VirtualClock, VirtualLoop

NAMES = ["desk/a", "desk/b"]
PLANS = ["", "", "work", "work work", "pay", "pay work", "ask", "helper", "helper:pay", "work helper:ask", "pay pay"]
BACKGROUND_PLANS = ["bg_work", "bg_work pay", "bg_work ask", "bg_pay", "bg_ask", "bg_helper:work", "bg_helper:pay"]
EXPECTED = (
    greenroom.AgentStopped,
    greenroom.AlreadyDecided,
    greenroom.QuestionNotFound,
    greenroom.RecoveryError,
)


class World:
    def __init__(self, seed, loop):
        self.random = random = Random(seed)
        self.loop, self.clock, self.store, self.ledger = loop, VirtualClock(loop), MemoryStore(), Ledger()
        self.latency = random.choice([0.001, 0.02, 0.1])
        self.failures, self.slowness = random.choice([0, 0, 0.01]), random.choice([0, 0, 0.005])
        self.is_calm = not (self.failures or self.slowness)
        """Whether nothing has happened that may cost a call its result."""
        self.may_fail = bool(self.failures)
        """Whether something has happened that may give a caller a `StoreError`."""
        self.notifies, self.listeners = random.random() < 0.6, {}
        self.losses, self.lateness = random.choice([0, 0, 0.3]), random.choice([0, 0, 0.2])
        self.stalled_until = self.troubled_until = 0
        self.has_tasks = random.random() < 0.3
        self.plans = PLANS + BACKGROUND_PLANS * 3 * self.has_tasks
        self.expires, self.window = random.choice([None, None, 0.3]), random.choice([None, 1, 4])
        self.middleware = random.choice([[], [], [Watchful()]])
        self.processes = [Process(self) for _ in range(random.choice([2, 3]))]
        self.leaving, self.sent, self.numbers = [], [], itertools.count()

    async def pause(self):
        await asyncio.sleep(self.random.choice([0, 0.01, 0.1, 0.4]) * self.random.random())

    async def run(self):
        actions = {
            self.send: 10,
            self.burst: 3,
            self.join: 3,
            self.repeat: 2,
            self.regenerate: 3,
            self.sleep: 3,
            self.cancel: 2,
            self.answer: 6,
            self.read: 1,
            self.clear: 0.5,
            self.delete: 0.5,
            self.cancel_task: self.has_tasks,
            self.crash: 1,
            self.restart: 0.5,
            self.hang_up: 0.3,
            self.cut_off_one: 0.3,
            self.cut_off_all: 0.6,
            self.stall_store: 0.3,
            self.stall_machine: 0.3,
        }
        for process in self.processes:  # A store that has never answered is not waited for.
            self.start(process, process.runtime.aio.pending())
        await asyncio.gather(*self.waiting())
        await self.build_a_past()
        for action in self.random.choices(list(actions), list(actions.values()), k=self.random.randint(4, 16)):
            process = self.random.choice(self.processes)
            agent = process.desk(self.random.choice(NAMES[: self.random.randint(1, 2)]).removeprefix("desk/"))
            self.start(process, action(process, agent))
            await self.pause()
        self.failures = self.slowness = 0
        await asyncio.sleep(0)
        await asyncio.sleep(self.troubled_until - self.loop.time())
        await self.come_to_rest()
        await self.check_rest()
        await asyncio.gather(*self.leaving, *(process.runtime.aio.close() for process in self.processes))

    async def build_a_past(self):
        """Some turns that have ended, for a snapshot to leave out."""
        process = self.processes[0]
        agent = process.desk("a")
        for _ in range(self.random.choice([0, 3])):
            key = f"{next(self.numbers)}"
            self.start(process, self.follow(agent, agent.send(key, key=key), key, key))
            await process.callers[-1]
        await self.sleep(process, agent)

    def start(self, process, action):
        async def act():
            try:
                await action
            except EXPECTED:
                pass
            except greenroom.StoreError as error:
                self.ledger.check(self.may_fail, f"a caller got {error!r}")
            except Exception as error:
                self.ledger.check(process.connection.is_dead, f"a caller got {error!r}")

        process.callers.append(self.loop.create_task(act()))

    # What users do

    async def send(self, process, agent):
        message = f"{next(self.numbers)} {self.random.choice(self.plans)}"
        key = message if self.random.random() < 0.5 else None
        await self.follow(agent, self.random.choice([agent.send, agent.chat_stream])(message, key=key), message, key)

    async def burst(self, process, agent):
        """Several messages from one caller keep their order."""
        turns = [agent.send(f"{next(self.numbers)}") for _ in range(3)]
        self.ledger.in_order += itertools.pairwise(turn.id for turn in turns)
        for turn in turns:
            self.start(process, self.follow(agent, turn, ""))

    async def join(self, process, agent):
        message = f"{next(self.numbers)} {self.random.choice(self.plans)}"
        await self.follow(agent, await self.random.choice([agent.aio.steer, agent.aio.follow_up])(message), message)

    async def repeat(self, process, agent):
        if keys := [key for name, key, _ in self.sent if key and name == agent.name]:
            await self.follow(agent, agent.send(key := self.random.choice(keys), key=key), key, key)

    async def regenerate(self, process, agent):
        if history := await agent.aio.history():
            # The message may be gone, or beside a call that has no result.
            with suppress(greenroom.UsageError), self.editing(agent):
                await agent.aio.regenerate(self.random.choice([None, self.random.choice(history)["id"]]))

    async def follow(self, agent, turn, message, key=None):
        self.sent.append((agent.name, key, turn))
        await turn.accepted
        self.ledger.acknowledged(agent.name, turn.id)
        if (reply := await turn).status != "paused":
            self.ledger.replied(agent.name, turn.id, reply.status)

    async def cancel(self, process, agent):
        if self.sent and self.random.random() < 0.5:
            return self.random.choice(self.sent[-3:])[2].cancel()
        await agent.aio.cancel()

    async def cancel_task(self, process, agent):
        if tasks := await agent.aio.tasks():
            await agent.aio.cancel_task(self.random.choice(tasks).id)

    async def answer(self, process, agent):
        if asked := await agent.aio.pending():
            await self.decide(agent, self.random.choice(asked))

    async def decide(self, agent, question):
        label = question.payload["arguments"].get("label")
        if self.random.random() < 0.2:
            await agent.aio.deny(question.id)
        elif question.kind == "approval":
            self.ledger.approved.add(label)
            await agent.aio.approve(question.id)
        else:
            await agent.aio.resume(question.id, label)

    async def read(self, process, agent):
        await self.random.choice([agent.aio.history, agent.aio.status, agent.aio.state])()

    async def clear(self, process, agent):
        with self.editing(agent):
            await agent.aio.clear_history()

    @contextmanager
    def editing(self, agent):
        self.ledger.edits[agent.name] += 1
        try:
            yield
        except greenroom.StoreError:
            self.ledger.edit_failed(agent.name)
            raise
        finally:
            self.ledger.edits[agent.name] -= 1

    async def delete(self, process, agent):
        self.ledger.deletions[agent.name] += 1
        await agent.aio.delete()
        self.ledger.deletions[agent.name] -= 1

    # What happens to processes

    async def sleep(self, process, agent):
        agent._actor.post(Sleep())

    async def crash(self, process, agent):
        process.connection.is_dead = True
        process.connection.hang_up()
        await self.restart(process, agent)

    async def restart(self, process, agent):
        if process in self.processes:
            self.is_calm, self.may_fail = False, True
            self.processes[self.processes.index(process)] = Process(self)
            self.leaving.append(self.loop.create_task(process.runtime.aio.close()))

    # What happens to the store

    async def hang_up(self, process, agent):
        process.connection.hang_up()

    async def cut_off_one(self, process, agent):
        """The others may take it for dead, but its callers only wait."""
        self.is_calm = False
        self.ledger.struck["outage of one"] += 1
        process.connection.go_away(self.trouble(10))

    async def cut_off_all(self, process, agent):
        self.ledger.struck["outage of all, and nothing else"] += self.is_calm
        seconds = self.trouble(10)
        for each in self.processes:
            each.connection.go_away(seconds)

    async def stall_store(self, process, agent):
        self.stalled_until = max(self.stalled_until, self.loop.time() + self.trouble(20))

    async def stall_machine(self, process, agent):
        """Time passes and nothing runs, as when a machine is suspended."""
        self.ledger.struck["machine stalled"] += 1
        self.loop.jumps.now += self.trouble(20)

    def trouble(self, longest):
        seconds = self.random.uniform(1, longest)
        self.troubled_until = max(self.troubled_until, self.loop.time() + seconds)
        return seconds

    # The end

    async def come_to_rest(self):
        for _ in range(200):
            await asyncio.sleep(0.3)
            process = self.random.choice(self.processes)
            if await self.store.scan(records.PENDING):
                for question in await process.runtime.aio.pending():
                    self.start(process, self.decide(process.desk(question.agent.removeprefix("desk/")), question))
            elif not (await self.leftovers() or self.waiting() or await self.running()):
                return

    def waiting(self):
        """A runtime that is closing counts too, since a slow write of its may still bring work."""
        callers = [caller for process in self.processes for caller in process.callers]
        return [task for task in (*callers, *self.leaving) if not task.done()]

    async def running(self):
        """The store does not show a turn whose agent another process has deleted. It runs until its next write."""
        return sum([(await process.runtime.aio.stats()).running_turns for process in self.processes])

    async def leftovers(self):
        tables = (records.OPEN, records.INBOX, records.DUE, records.PENDING)
        rows = [(table, key) for table in tables for key, _ in await self.store.scan(table)]
        return [row for row in rows if b"/~" not in row[1] or self.is_calm] + self.ledger.unended()

    async def remains(self):
        """The rows of agents that have no conversation, and of their children."""
        tables = (records.AGENTS, records.DECISIONS, records.TASKS, records.USED_PROMPTS)
        rows = [(table, key) for table in tables for key, _ in await self.store.scan(table)]
        names = {row: lasting_name(row[1].partition(records.SEPARATOR)[0].decode()) for row in rows}
        return [row for row, name in names.items() if name not in self.ledger.conversations]

    async def lost_prompts(self):
        used = prompts.shared_texts(each.frame for each in self.ledger.conversations.values())
        return used - {key for key, _ in await self.store.scan(records.PROMPTS)}

    async def check_rest(self):
        check, conversations = self.ledger.check, self.ledger.conversations
        check(not self.waiting(), f"callers still wait: {self.waiting()}")
        check(not await self.running(), "a turn still runs")
        check(not await self.leftovers(), f"work is left: {await self.leftovers()}")
        streams = {records.unpack(row)[0] for _, row in await self.store.scan(records.AGENTS)}
        kept = Counter(int.from_bytes(key[:8]) for key, _ in await self.store.scan(records.SNAPSHOTS))
        check(kept.keys() <= streams and set(kept.values()) <= {2}, "a snapshot outlived its stream or its successor")
        check(not await self.remains(), f"a deletion left rows: {await self.remains()}")
        check(not await self.lost_prompts(), "a deletion erased a prompt that is in use")
        check(not self.ledger.resurrected(), "a deleted request came back")
        check(not (self.is_calm and self.ledger.lost_calls), "a living process lost a call")
        self.ledger.check_results()
        self.ledger.check_order()
        for process in self.processes:
            check(not (await process.runtime.aio.stats()).restarts, "an actor crashed")
            for name in NAMES:
                stored = conversations[name].history.messages if name in conversations else []
                seen = await process.desk(name.removeprefix("desk/")).aio.history()
                check(seen == [message.to_dict() for message in stored], f"{name} differs from the store")


@contextmanager
def _seeded_ids(seed):
    random = Random(f"ids {seed}")
    logging.disable()
    try:
        with mock.patch("os.urandom", random.randbytes), mock.patch("random._urandom", random.randbytes):
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _tiny_thresholds(seed):
    """So that conversations of a few turns have snapshots, and turns with a question or two stay warm."""
    random = Random(f"thresholds {seed}")
    with (
        mock.patch.multiple(snapshots, LEAST_GROWTH=random.choice([1, 1, 600]), GROWTH_FACTOR=0),
        mock.patch.object(folding, "SLICE", random.choice([3, 1000])),
        mock.patch.object(turns, "WARM_QUESTIONS", random.choice([1, 1, 2, 16])),
        mock.patch.object(warmth, "SECONDS", random.choice([0.05, 2, 2])),
    ):
        yield


@contextmanager
def _no_collections():
    """A runtime holds some things weakly, so the moment at which cycles are collected would change the schedule."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def simulate(seed):
    """The ledger of one run. Its `faults` are the invariants that broke."""
    loop = VirtualLoop()
    problems = []
    loop.set_exception_handler(
        lambda _, context: problems.append(f"{context['message']}: {context.get('exception')!r}")
    )

    async def run():
        world = World(seed, loop)
        try:
            async with asyncio.timeout(600):
                await world.run()
        except TimeoutError:
            problems.append("the run never ended")
        return world.ledger

    with (
        _seeded_ids(seed),
        _tiny_thresholds(seed),
        _no_collections(),
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        ledger = runner.run(run())
    ledger.faults += problems
    return ledger
