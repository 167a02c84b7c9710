"""Real processes and servers die under load, and no acknowledged turn is lost."""

import random
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count

import pytest

import greenroom
from support import PATIENCE, said, wait_until
from support.servers import Postgres, Redis, running

pytestmark = pytest.mark.slow

AGENTS = [f"agent-{n}" for n in range(6)]
WORKER = """
import asyncio, itertools, os, sys
import greenroom

store, effects, life, *names = sys.argv[1:]
log = os.open(effects, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

async def charge(order: str) -> str:
    os.write(log, f"{order}\\n".encode())
    await asyncio.sleep(0.001)
    return order

async def llm(prompt):
    last = prompt["messages"][-1]
    if last["role"] == "user":
        return {"tool_calls": [{"name": "charge", "arguments": {"order": last["content"]}}]}
    return "done"

async def load(agent):
    for n in itertools.count():
        order = f"{agent.name}:{life}:{n}"
        turn = agent.send(order, window=4)
        await turn.accepted
        os.write(1, f"accepted {order}\\n".encode())
        await turn
        os.write(1, f"answered {order}\\n".encode())

async def main():
    async with greenroom.Runtime(store) as rt:
        limits = greenroom.Limits(recoveries=1000)
        agents = [rt.spawn(name, llm=llm, tools=[charge], limits=limits) for name in names]
        os.write(1, b"started -\\n")
        work = (lambda agent: agent.aio.chat("last:" + agent.name)) if life == "last" else load
        await asyncio.gather(*map(work, agents))

asyncio.run(main())
"""


def histories(store):
    with greenroom.Runtime(store) as rt:
        return [said(rt.get(name)) for name in AGENTS]


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_kill_9_at_random_moments_loses_nothing_and_repeats_no_effect(tmp_path, kills):
    store, effects, chance = tmp_path / "store.db", tmp_path / "effects", random.Random(9)
    reports = []

    def command(life):
        return [sys.executable, "-c", WORKER, store, effects, str(life), *AGENTS]

    for life in range(kills):
        with subprocess.Popen(command(life), stdout=subprocess.PIPE, text=True) as worker:
            try:  # Every fourth dies while it opens the store or recovers.
                lines = [worker.stdout.readline() for _ in range(chance.randrange(2, 40) if life % 4 else 1)]
                time.sleep(chance.uniform(0, 0.01 if life % 4 else 0.1))
                assert worker.poll() is None
            finally:
                worker.kill()
            reports += [line.split() for line in [*lines, *worker.stdout]]
    subprocess.run(command("last"), check=True, capture_output=True, timeout=PATIENCE * 4)

    results = {}
    for history in histories(store):
        assert [role for role, _ in history] == ["user", "assistant", "tool", "assistant"] * (len(history) // 4)
        turns = {order: result for (_, order), (_, result) in zip(history[::4], history[2::4], strict=True)}
        assert len(turns) == len(history) // 4
        results |= turns
    charged = Counter(effects.read_text().split())
    accepted, answered = ({order for word, order in reports if word == kind} for kind in ("accepted", "answered"))
    assert answered
    assert accepted <= results.keys()
    assert all(results[order] == order for order in answered)
    assert set(charged.values()) == {1}
    assert all(order in charged if result == order else "unknown" in result for order, result in results.items())
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print(f"{len(accepted)} accepted, {len(answered)} answered, {sum(o != r for o, r in results.items())} unknown")


@pytest.mark.parametrize("crashes", [1, pytest.param(20, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("kind", [Postgres, Redis])
def test_a_server_that_crashes_under_load_loses_no_acknowledged_turn(kind, crashes):
    answered = {name: [] for name in AGENTS}
    stop = threading.Event()

    async def llm(prompt):
        return f"re {prompt['messages'][-1]['content']}"

    def load(agent):
        for n in count():
            with suppress(greenroom.StoreError):
                assert agent.chat(str(n), window=2).content == f"re {n}"
                answered[agent.name].append(str(n))
            if stop.wait(0.002):
                return

    def wait_for_progress():
        goals = {name: len(turns) + 5 for name, turns in answered.items()}
        wait_until(lambda: all(len(answered[name]) >= goal for name, goal in goals.items()))

    with running(kind) as server:
        url = server.new_store()
        with greenroom.Runtime(url) as first, greenroom.Runtime(url) as second:
            agents = [(first, second)[n % 2].spawn(name, llm=llm) for n, name in enumerate(AGENTS)]
            threads = [threading.Thread(target=load, args=(agent,)) for agent in agents]
            for thread in threads:
                thread.start()
            try:
                for _ in range(crashes):
                    wait_for_progress()
                    server.crash()
                    server.start()
                wait_for_progress()
            finally:
                stop.set()
                for thread in threads:
                    thread.join()
        for name, history in zip(AGENTS, histories(url), strict=True):
            texts = [text for _, text in history]
            assert texts[1::2] == [f"re {text}" for text in texts[::2]]
            assert [text for text in texts[::2] if text in answered[name]] == answered[name]
    print(f"{sum(map(len, answered.values()))} answered")
