"""Daemon threads for plain functions, made on demand up to a cap, and shared out among agents."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

from greenroom.protocol.shares import Line, Owner, Shares, owner_of

_IDLE_SECONDS = 10
_MIN_ABANDONED = 256
_local = threading.local()


class Job:
    """A claim on a thread: waiting for a place, holding one, or running a function. Its pool's lock guards it."""

    __slots__ = ("held", "is_abandoned", "is_running", "on_place", "owner", "pool")

    def __init__(self, pool: _Pool, owner: Owner) -> None:
        self.pool = pool
        self.owner = owner
        self.on_place: Callable[[], object] | None = None
        """Set while it waits."""
        self.held: tuple[Shares, ...] = ()
        self.is_running = False
        self.is_abandoned = False

    def run(self, function: Callable[[], None]) -> None:
        """Use the place, for a function that does not raise."""
        self.pool.run(self, function)

    def abandon(self) -> None:
        """Nobody waits for this job now. It is safe to call at any time, and more than once."""
        self.pool.abandon(self)

    @property
    def is_hopeless(self) -> bool:
        """Whether abandoned functions hold so many places that it would get none if all others ended."""
        return self.on_place is not None and not self.pool.stuck.allows(self.owner)


class Threads:
    """Unlike the standard executor, it never holds up exit, and a thread that waits on the runtime is not counted.

    So functions that call other agents cannot use up the pool and wait for each other for ever.
    """

    __slots__ = ("_owner", "_pool")

    def __init__(self, cap: int, name: str) -> None:
        self._pool = _Pool(cap, name)
        self._owner: Owner | str = Owner()

    @classmethod
    def for_process(cls, cap: int, name: str) -> Threads:
        """A pool that no runtime owns. A forked child inherits it without its threads, so there it starts afresh."""
        threads = cls(cap, name)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=threads._pool.start_afresh)
        return threads

    def of(self, owner: Owner | str) -> Threads:
        """The same threads, for jobs that count against an owner, or the agent of this name."""
        view = object.__new__(Threads)
        view._pool, view._owner = self._pool, owner
        return view

    def claim(self, on_place: Callable[[], object]) -> tuple[Job, bool]:
        """A job, and whether it has its place. If not, any thread calls `on_place` later, which must not block."""
        job = self._new_job()
        return job, self._pool.claim(job, on_place)

    def submit(self, function: Callable[[], None]) -> Job:
        """Run a function that does not raise, once there is a place."""
        job = self._new_job()
        if self._pool.claim(job, lambda: job.run(function)):
            job.run(function)
        return job

    def close(self) -> None:
        self._pool.close()

    def _new_job(self) -> Job:
        return Job(self._pool, owner_of(self._owner) if isinstance(self._owner, str) else self._owner)


_Work = tuple[Job, Callable[[], None]]


class _Pool:
    def __init__(self, cap: int, name: str) -> None:
        self._cap = cap
        self._name = name
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._places = Shares(self._cap)
        self._abandoned = Shares(max(4 * self._cap, _MIN_ABANDONED))
        """Where a function that cannot be stopped moves to, so that its place is free."""
        self.stuck = Shares(self._cap)
        """The places that are kept by abandoned functions for which there was no room there."""
        self._overflow: Line[Job] = Line(self._abandoned)
        self._line: Line[Job] = Line(self._places)
        self._idle: list[SimpleQueue[_Work | None]] = []
        self._closed = False

    def claim(self, job: Job, on_place: Callable[[], object]) -> bool:
        with self._lock:
            if is_placed := self._places.allows(job.owner):  # Whoever waits is not allowed one.
                self._hold(job, self._places)
            else:
                job.on_place = on_place
                self._line.join(job.owner, job)
            return is_placed

    def run(self, job: Job, function: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                inbox = self._idle.pop()
            else:
                inbox = SimpleQueue()
                threading.Thread(target=self._serve, args=(inbox,), name=self._name, daemon=True).start()
            job.is_running = True
            inbox.put((job, function))

    def abandon(self, job: Job) -> None:
        with self._lock:
            if job.is_abandoned:
                return
            job.is_abandoned = True
            if job.on_place is not None:
                job.on_place = None
                self._line.leave(job.owner, job)
            elif job.is_running:
                self._hold(job, self._places, self.stuck)
                self._overflow.join(job.owner, job)
            else:
                self._hold(job)
            self._admit()

    def count(self, job: Job, counted: bool) -> None:
        with self._lock:
            if not job.is_abandoned:
                self._hold(job, self._places) if counted else self._hold(job)
                self._admit()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _hold(self, job: Job, *held: Shares) -> None:
        for shares in job.held:
            shares.add(job.owner, -1)
        for shares in held:
            shares.add(job.owner, 1)
        job.held = held

    def _admit(self) -> None:
        for job in self._overflow.admit():
            self._hold(job)
            job.held = (self._abandoned,)
        for job in self._line.admit():
            on_place, job.on_place, job.held = job.on_place, None, (self._places,)
            assert on_place is not None
            on_place()

    def _serve(self, inbox: SimpleQueue[_Work | None]) -> None:
        while work := self._next(inbox):
            job = _local.job = work[0]
            work[1]()
            _local.job = work = None
            with self._lock:
                if self.stuck in job.held:
                    self._overflow.leave(job.owner, job)
                job.is_running = False
                self._hold(job)
                if not (is_last := self._closed):
                    self._idle.append(inbox)
                self._admit()
            if is_last:
                return

    def _next(self, inbox: SimpleQueue[_Work | None]) -> _Work | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None
            return inbox.get()


@contextmanager
def not_counted() -> Iterator[None]:
    """While this thread waits on the runtime, let another take its place in the pool."""
    job: Job | None = getattr(_local, "job", None)
    if job is not None:
        job.pool.count(job, False)
    try:
        yield
    finally:
        if job is not None:
            job.pool.count(job, True)
