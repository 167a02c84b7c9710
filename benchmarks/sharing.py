"""Several processes on one store: the time to take over, to reach an owner, and to take turns.

Usage: python benchmarks/sharing.py [the URL of an empty store ...]. SQLite is always measured.
"""

import asyncio
import multiprocessing
import os
import signal
import statistics
import sys
import threading
import time

from timing import answer, temporary_store

import greenroom

START = multiprocessing.get_context("spawn")
TURNS = 100


def owner(store, name, running):
    async def stuck(prompt):
        running.set()
        await asyncio.sleep(60)

    with greenroom.Runtime(store) as rt:
        rt.spawn(name, llm=stuck).chat("go")


def start_owner(store, name):
    running = START.Event()
    process = START.Process(target=owner, args=(store, name, running))
    process.start()
    running.wait()
    return process


def takeover(store, how):
    """From the signal until a runtime that nobody has asked calls the model."""
    name, taken = f"takeover {how.name}", threading.Event()
    process = start_owner(store, name)
    with greenroom.Runtime(store) as rt:
        rt.spawn(name, llm=lambda prompt: taken.set() or "ok")
        time.sleep(1.2)
        began = time.perf_counter()
        os.kill(process.pid, how)
        if how == signal.SIGKILL:
            process.join()
        taken.wait()
        seconds = time.perf_counter() - began
    process.kill()
    process.join()
    return seconds


def reach(store):
    process, waits = start_owner(store, "reach"), []
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("reach", llm=answer)
        for number in range(5):
            time.sleep(number / 10)
            began = time.perf_counter()
            agent.steer("and this")
            waits.append(time.perf_counter() - began)
        agent.cancel()
    process.join()
    return statistics.median(waits), max(waits)


def sender(store, barrier, results):
    with greenroom.Runtime(store) as rt:
        agent, waits = rt.spawn("contended", llm=answer), []
        barrier.wait()
        for _ in range(TURNS):
            began = time.perf_counter()
            agent.chat("hello")
            waits.append(time.perf_counter() - began)
        results.put(waits)


def contend(store):
    barrier, results = START.Barrier(4), START.Queue()
    processes = [START.Process(target=sender, args=(store, barrier, results)) for _ in range(4)]
    for process in processes:
        process.start()
    waits = [results.get() for _ in processes]
    for process in processes:
        process.join()
    return 4 * TURNS / max(map(sum, waits)), max(map(max, waits))


if __name__ == "__main__":
    with temporary_store() as path:
        for store in [str(path), *sys.argv[1:]]:
            print(store.partition("://")[0] if "://" in store else "sqlite")
            for how in signal.SIGSTOP, signal.SIGKILL:
                print(f"  takeover after {how.name}: {takeover(store, how):.2f} s")
            print("  steer from another process: median {:.2f} s, longest {:.2f} s".format(*reach(store)))
            print("  four processes, one conversation: {:.0f} turns/s, longest wait {:.2f} s".format(*contend(store)))
