"""Several processes on one store: the time to take over, to reach an owner, and to take turns.

Usage: python benchmarks/sharing.py [STORE ...]. A store is the URL of an empty one, or a number: the milliseconds to
a temporary Postgres. The default is SQLite. Times are elapsed.
"""

import asyncio
import multiprocessing
import os
import signal
import statistics
import sys
import threading
import time
from contextlib import ExitStack

from peers.far_postgres import far_postgres
from timing import answer, temporary_store

import greenroom

START = multiprocessing.get_context("spawn")
TURNS = 100
OPEN_TURNS = 1000
SAMPLES = 15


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


def many_owner(store, running):
    count = 0

    async def stuck(prompt):
        nonlocal count
        if (count := count + 1) == OPEN_TURNS:
            running.set()
        await asyncio.sleep(60)

    with greenroom.Runtime(store) as rt:
        kind = rt.define("many", llm=stuck)
        for turn in [kind(str(number)).send("go") for number in range(OPEN_TURNS)]:
            turn.result()


def mass_takeover(store):
    """From the kill until the model has been called for every turn."""
    running, calls = START.Event(), threading.Semaphore(0)

    async def llm(prompt):
        calls.release()
        return "ok"

    process = START.Process(target=many_owner, args=(store, running))
    process.start()
    running.wait()
    with greenroom.Runtime(store) as rt:
        rt.define("many", llm=llm)
        time.sleep(1.2)
        began = time.perf_counter()
        process.kill()
        process.join()
        for _ in range(OPEN_TURNS):
            calls.acquire()
        seconds = time.perf_counter() - began
        rt.close(drain=30)
    return seconds


def reached_owner(store, times):
    """It reports when a cancel or an answer takes effect. Each chunk holds the time at which it was made."""

    @greenroom.tool(approval=True)
    async def pay() -> str:
        times.put(time.monotonic())
        return "paid"

    async def llm(prompt):
        text = prompt["messages"][-1]["content"]
        if text != "stream":
            yield {"tool_calls": [{"name": "pay", "arguments": {}}]} if text == "pay" else "done"
            return
        times.put(None)
        try:
            for _ in range(600):
                await asyncio.sleep(0.1)
                yield f"{time.monotonic()} "
        finally:
            times.put(time.monotonic())

    with greenroom.Runtime(store) as rt:
        kind = rt.define("reach", llm=llm, tools=[pay])
        for number in range(SAMPLES):
            kind(f"answer{number}").chat("pay")
        for number in range(SAMPLES):
            kind(f"cancel{number}").chat("stream", key="key")
        time.sleep(60)


def reach(store):
    """The seconds until a chunk arrives here, and until a cancel and an answer take effect there."""
    times, waits = START.Queue(), {"chunk": [], "cancel": [], "answer": []}
    process = START.Process(target=reached_owner, args=(store, times))
    process.start()
    with greenroom.Runtime(store) as rt, greenroom.Runtime(store) as without_code:
        for number in range(SAMPLES):
            times.get()
            agent = rt.spawn(f"reach/cancel{number}", llm=answer)
            chunk = next(event for event in agent.chat_stream("stream", key="key") if event.type == "chunk")
            waits["chunk"].append(time.monotonic() - float(chunk.delta))
            began = time.monotonic()
            agent.cancel()
            waits["cancel"].append(times.get() - began)
        for question in without_code.pending("reach/"):
            agent, began = without_code.get(question.agent), time.monotonic()
            agent.approve(question.id)
            waits["answer"].append(times.get() - began)
    process.kill()
    process.join()
    return waits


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


def report(store):
    for how in signal.SIGSTOP, signal.SIGKILL:
        print(f"  takeover after {how.name}: {takeover(store, how):.2f} s")
    print(f"  takeover of {OPEN_TURNS:,} turns after SIGKILL: {mass_takeover(store):.2f} s")
    for what, waits in reach(store).items():
        median, longest = statistics.median(waits) * 1000, max(waits) * 1000
        print(f"  {what} to another process: median {median:.1f} ms, longest {longest:.1f} ms")
    print("  four processes, one conversation: {:.0f} turns/s, longest wait {:.2f} s".format(*contend(store)))


if __name__ == "__main__":
    for word in sys.argv[1:] or ["sqlite"]:
        with ExitStack() as stack:
            if word.isdecimal():
                print(f"Postgres {word} ms away")
                report(stack.enter_context(far_postgres(int(word)))()[1])
            else:
                print(word.partition("://")[0])
                report(word if "://" in word else str(stack.enter_context(temporary_store())))
