"""The CPU time of a signal and of a scheduled run, at two sizes: `python benchmarks/triggers.py`."""

import threading

from timing import Timer, temporary_store, timed

import greenroom
from greenroom.testing import FakeClock


def signals(store, count):
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", signals=[greenroom.Signal("ping", abs, schema=int)])
        return timed(lambda: agent.signal("ping", -1).result(), count).cpu


def schedules(store, agents, each):
    clock, ran = FakeClock(), threading.Semaphore(0)
    declared = [greenroom.Schedule(f"s{number}", every=60, tool="note") for number in range(each)]
    with greenroom.Runtime(store, clock=clock) as rt:
        kind = rt.define("k", tools={"note": lambda: ran.release()}, schedules=declared)
        for key in range(agents):
            kind(str(key)).schedules()
        with Timer() as timer:
            clock.advance(60)
            for _ in range(agents * each):
                ran.acquire()
        return timer.cpu / (agents * each)


for label, measure, *size in [
    ("200 signals", signals, 200),
    ("2,000 signals", signals, 2000),
    ("200 agents due at once", schedules, 200, 1),
    ("2,000 agents due at once", schedules, 2000, 1),
    ("100 schedules of one agent", schedules, 1, 100),
]:
    with temporary_store() as path:
        in_memory, on_disk = (measure(store, *size) * 1000 for store in (None, path))
    print(f"{label:28} {in_memory:5.2f} ms each in memory, {on_disk:5.2f} on SQLite")
