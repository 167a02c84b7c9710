"""Daemon threads for plain functions, made on demand up to a cap."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 10
_local = threading.local()


class Job:
    """One function, waiting for a thread or running on one."""

    __slots__ = ("counted", "function", "pool")

    def __init__(self, pool: Threads, function: Callable[[], None]) -> None:
        self.pool = pool
        self.function: Callable[[], None] | None = function
        self.counted = False

    def abandon(self) -> None:
        """Nobody waits for this job now: skip it if it has not begun, and give up its place if it has."""
        self.function = None
        self.pool.count(self, False)


class Threads:
    """Unlike the standard executor, it never holds up exit, and a thread that waits on the runtime is not counted.

    So functions that call other agents cannot use up the pool and wait for each other for ever.
    """

    def __init__(self, cap: int, name: str) -> None:
        self._cap = cap
        self._name = name
        self._start_afresh()

    @classmethod
    def for_process(cls, cap: int, name: str) -> Threads:
        """A pool that no runtime owns. A forked child inherits it without its threads, so there it starts afresh."""
        pool = cls(cap, name)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=pool._start_afresh)
        return pool

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._waiting: deque[Job] = deque()
        self._idle: list[SimpleQueue[Job | None]] = []
        self._closed = False

    def submit(self, function: Callable[[], None]) -> Job:
        """Run a function that does not raise."""
        job = Job(self, function)
        with self._lock:
            self._waiting.append(job)
            self._dispatch()
        return job

    def count(self, job: Job, counted: bool) -> None:
        with self._lock:
            self._running += counted - job.counted
            job.counted = counted
            self._dispatch()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _dispatch(self) -> None:
        while self._waiting and self._running < self._cap:
            job = self._waiting.popleft()
            if job.function is None:
                continue
            if self._idle:
                jobs = self._idle.pop()
            else:
                jobs = SimpleQueue()
                threading.Thread(target=self._serve, args=(jobs,), name=self._name, daemon=True).start()
            job.counted = True
            self._running += 1
            jobs.put(job)

    def _serve(self, jobs: SimpleQueue[Job | None]) -> None:
        while job := self._next(jobs):
            _local.job = job
            if function := job.function:
                function()
            _local.job = function = job.function = None
            with self._lock:
                self._running -= job.counted
                job.counted = False
                if self._closed and not self._waiting:
                    return
                self._idle.append(jobs)
                self._dispatch()

    def _next(self, jobs: SimpleQueue[Job | None]) -> Job | None:
        try:
            return jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if jobs in self._idle:
                    self._idle.remove(jobs)
                    return None
            return jobs.get()


@contextmanager
def not_counted() -> Iterator[None]:
    """While this thread waits on the runtime, let another take its place in the pool."""
    job: Job | None = getattr(_local, "job", None)
    if job is not None:
        job.pool.count(job, False)
    try:
        yield
    finally:
        if job is not None and job.function is not None:
            job.pool.count(job, True)
