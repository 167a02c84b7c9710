"""A runtime's workers, and the sessions that run on them."""

from __future__ import annotations

import asyncio
import os
import random
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from greenroom.jsruntime.context import Allowance
from greenroom.jsruntime.metered import Metered
from greenroom.jsruntime.workers.process import Worker, WorkerDied
from greenroom.protocol.errors import AgentStopped, ScriptError
from greenroom.protocol.limits import MB, Limits
from greenroom.protocol.shares import FairSemaphore, Owner

_USUAL_WORKERS = max(2, min(4, os.cpu_count() or 1))
_MAX_WORKERS = 8
_MANY_SESSIONS = 128
_MAX_OPENING = 32
_ADDRESS_SPACE = 2048 * MB
_MAX_CAPPED_MB = 256
"""A script that may use more memory than this gets a worker with no cap on its address space."""
_MAX_DEATHS = 3
_CHEAP_REPLAY_SECONDS = 0.1

_session_numbers = count()


class WorkerPool:
    """Starts workers as they are needed, and replaces those that die."""

    def __init__(self) -> None:
        self.opening = FairSemaphore(_MAX_OPENING)
        """Held for a session's first step, so that a crowd of new ones cannot evict those that are at work."""
        self.stepping = FairSemaphore(_MAX_WORKERS)
        """Held for each step. Steps are no more than workers, so one that is held up can always move to a free one."""
        self._workers: dict[int | None, list[Worker]] = {_ADDRESS_SPACE: [], None: []}
        self._closed = False

    def open(self, loops: tuple[str, ...], limits: Limits, lost: Metered | None, owner: Owner) -> WorkerSession:
        return WorkerSession(self, loops, limits, lost, owner)

    def prepare(self, loops: tuple[str, ...], limits: Limits) -> None:
        """Have a worker running, with a fresh context for these loops."""
        if not self._closed:
            address_space = _address_space(None if limits.script_memory_mb is None else limits.script_memory_mb * MB)
            min(self._living(address_space) or [self._add(address_space)], key=_load).prepare(loops)

    def choose(self, memory: int | None, was_moved: bool = False) -> Worker:
        """The worker for a new session that may use this many bytes. One that `was_moved` queues behind no other."""
        if self._closed:
            raise AgentStopped("the runtime is closed")
        address_space = _address_space(memory)
        living = self._living(address_space)
        best = min(living, key=_load, default=None)
        most = _MAX_WORKERS if best is None or best.is_stuck or (was_moved and best.backlog) else _USUAL_WORKERS
        return self._add(address_space) if best is None or (any(_load(best)) and len(living) < most) else best

    def _living(self, address_space: int | None) -> list[Worker]:
        workers = self._workers[address_space]
        workers[:] = [worker for worker in workers if not worker.ended.is_set()]
        return [worker for worker in workers if worker.alive]

    def _add(self, address_space: int | None) -> Worker:
        self._workers[address_space].append(worker := Worker(address_space))
        return worker

    async def check(self) -> dict[str, str | None]:
        worker = self.choose(0)
        try:
            await worker.ready()
        except WorkerDied as death:
            raise ScriptError(f"a worker process could not start: {death}") from None
        return dict(worker.hardening or {})

    async def close(self) -> None:
        self._closed = True
        workers = [worker for group in self._workers.values() for worker in group]
        for worker in workers:
            worker.kill()
        for worker in workers:
            await worker.ended.wait()


def _address_space(memory: float | None) -> int | None:
    return _ADDRESS_SPACE if memory is not None and memory <= _MAX_CAPPED_MB * MB else None


def _load(worker: Worker) -> tuple[bool, int, int]:
    """Lower is better, and all zeros is a worker with room to spare."""
    return worker.is_stuck, worker.sessions // _MANY_SESSIONS, worker.backlog


class WorkerSession(Metered):
    """A fresh context in a worker, which is chosen at the first step."""

    def __init__(
        self, pool: WorkerPool, loops: tuple[str, ...], limits: Limits, lost: Metered | None, owner: Owner
    ) -> None:
        super().__init__(limits, lost)
        self._owner = owner
        self._pool = pool
        self._loops = loops
        self._number = next(_session_numbers)
        self._worker: Worker | None = None
        self._deaths: int = lost._deaths if isinstance(lost, WorkerSession) else 0
        """Workers that died during this run's steps, since it last took a new one."""

    def feed(self, inputs: str, *, recorded: bool = False) -> Callable[[], Awaitable[str]]:
        return partial(self._feed, inputs, recorded)

    async def _feed(self, inputs: str, recorded: bool) -> str:
        with self._naming_breaches():
            return self._account(*await self._step(inputs, self._allowance(recorded)), recorded)

    async def _step(self, inputs: str, allowance: Allowance) -> tuple[str, float]:
        # Once for each step at most, so that a run still gets on when every worker is busy.
        movable = not self.losses and self._computed + self._replayed < _CHEAP_REPLAY_SECONDS
        try:
            if self._worker is not None:
                worker = self._worker
                async with self._pool.stepping.place(self._owner):
                    return await worker.step(self._number, None, inputs, allowance, movable=movable)
            if self.losses > 1:
                # Runs that keep evicting each other must fall out of step, or none would finish its replay.
                await asyncio.sleep(random.uniform(0, 0.01 * 2 ** min(self.losses, 9)))
            async with self._pool.opening.place(self._owner), self._pool.stepping.place(self._owner):
                worker = self._worker = self._pool.choose(allowance.memory, was_moved=self.losses > 0)
                worker.sessions += 1
                await worker.ready()
                return await worker.step(self._number, self._loops, inputs, allowance, movable=movable)
        except WorkerDied as death:
            self._deaths = self._deaths + 1 if self.losses else 1
            if self._deaths < _MAX_DEATHS:
                raise
            raise ScriptError(f"the script's worker process died under it {_MAX_DEATHS} times: {death}") from None

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.release(self._number)
