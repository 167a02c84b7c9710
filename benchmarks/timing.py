"""What the benchmarks share: a timer, a temporary store, a model, and the way to the tests' helpers."""

import ctypes
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

NO_TELEMETRY = os.environ | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}
"""The environment for a peer's process."""

_other_clocks = []


def cpu_time():
    """That of all this process's threads, and of the processes that are `counted`."""
    return time.process_time() + sum(map(time.clock_gettime, _other_clocks))


@contextmanager
def counted(process_id):
    """Timers count this process's CPU too. It needs Linux or a BSD."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process_id, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    _other_clocks.append(clock.value)
    try:
        yield
    finally:
        _other_clocks.remove(clock.value)


class Timer:
    """Each `with` adds a sample, in seconds."""

    def __init__(self, cpu_clock=cpu_time):
        self._cpu_clock = cpu_clock
        self.cpu_samples, self.wall_samples = [], []

    def __enter__(self):
        self._began = self._cpu_clock(), time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.wall_samples.append(time.perf_counter() - self._began[1])
        self.cpu_samples.append(self._cpu_clock() - self._began[0])

    @property
    def cpu(self):
        """The median sample's CPU time."""
        return statistics.median(self.cpu_samples)

    @property
    def wall(self):
        """The median sample's elapsed time."""
        return statistics.median(self.wall_samples)


def timed(work, times=1):
    """A timer with a sample for each call of `work`."""
    timer = Timer()
    for _ in range(times):
        with timer:
            work()
    return timer


async def timed_async(work, times=1):
    """The same, for work that is awaited."""
    timer = Timer()
    for _ in range(times):
        with timer:
            await work()
    return timer


@contextmanager
def temporary_store():
    """The path for an SQLite file, alone in a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "store.db")


async def answer(prompt):
    """A model that costs nothing."""
    return "ok"


def calling(step):
    """A model that answers each message with these tool calls, and their results with "ok"."""

    async def model(prompt):
        last = prompt["messages"][-1]
        assert not last.get("is_error"), last
        return "ok" if last["role"] == "tool" else step

    return model


def conversation(length, text="word " * 20):
    """A history of this many messages."""
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index in range(length)]


def use_test_support():
    """Let `support`, the tests' package of helpers, be imported."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
