"""Replaying 1,000 recorded conversations of ten turns offline: the time, and whether memory stays level."""

import resource
import time

import greenroom
from greenroom.testing import call

CONVERSATIONS, TURNS = 1000, 10


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def model(prompt):
    last = prompt["messages"][-1]
    return call("add", a=len(prompt["messages"]), b=1) if last["content"].startswith("Add") else "It is done."


def main():
    options = {"system": "You are a careful assistant. " * 50, "tools": [add]}
    recordings, recording_seconds = [], 0
    with greenroom.Runtime() as rt:
        for number in range(CONVERSATIONS):
            agent = rt.spawn(f"agent-{number}", llm=model, **options)
            for turn in range(TURNS):
                agent.chat(f"Add {turn}." if turn % 2 else f"Hello {turn}.")
            began = time.process_time()
            recordings.append(agent.record())
            recording_seconds += time.process_time() - began
            agent.delete()
    print(f"record: {recording_seconds:.1f} s of CPU, {len(recordings[0]) / 1000:.1f} KB each")
    began, cpu = time.perf_counter(), time.process_time()
    for number, recording in enumerate(recordings, 1):
        assert greenroom.replay(recording, **options).same
        if number % (CONVERSATIONS // 4) == 0:
            print(f"  peak after {number}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    print(f"replay: {time.perf_counter() - began:.1f} s, {time.process_time() - cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
