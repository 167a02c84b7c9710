"""Mixed load for a long time. Run it with `pytest -m slow -s tests/soak`; GREENROOM_SOAK_SECONDS sets its length."""

import logging
import os
import random
import time
from collections import Counter, deque
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import pytest

import greenroom
from support import wait_until
from support.soak.gauges import ROOM, Pace, fill_caches, measure, typical
from support.soak.provider import faulty_provider
from support.soak.service import Service
from support.soak.users import CONVERSATIONS

SECONDS = float(os.environ.get("GREENROOM_SOAK_SECONDS", 1200))
ROUNDS = max(10, round(SECONDS / 20))
USERS_PER_SERVICE = 4
SECONDS_PER_RESTART = 4


class User:
    """Holds one conversation after another. Each is checked when it ends, and again later, before it is deleted."""

    def __init__(self, service, seed, promises):
        self.service, self.chance, self.promises = service, random.Random(seed), promises
        self.done, self.earlier = Counter(), deque()

    def promise(self, *marks):
        with open(self.promises, "a") as file:
            file.write("".join(f"{mark}\n" for mark in marks))

    def run(self, pace):
        while not pace.over.is_set():
            conversation = self.chance.choice(CONVERSATIONS)(self.service, self.chance, self.promise)
            for _ in range(self.chance.randint(1, 12)):
                pace.wait()
                if not pace.over.is_set():
                    self.done[conversation.act()] += 1
            conversation.audit()
            self.earlier.append(conversation)
            self.delete_all_but(2)

    def delete_all_but(self, kept):
        while len(self.earlier) > kept:
            conversation = self.earlier.popleft()
            conversation.audit()
            conversation.delete()
            self.done["delete"] += 1


def keep_restarting(service, pace, done):
    while not pace.over.wait(SECONDS_PER_RESTART):
        service.restart()
        done["restart"] += 1


def run_round(users, restarted, done):
    pace = Pace()
    with ThreadPoolExecutor(len(users) + 1) as pool:
        jobs = [pool.submit(keep_restarting, restarted, pace, done), *(pool.submit(user.run, pace) for user in users)]
        try:
            wait(jobs, SECONDS / ROUNDS, FIRST_EXCEPTION)
        finally:
            pace.over.set()
    for job in jobs:
        job.result()


@pytest.fixture
def complaints(monkeypatch):
    """Errors in the logs, except the crashes that the test causes. pytest would keep every entry, like a leak."""
    found = []

    def take(record):
        if record.levelno >= logging.ERROR and "no_such_method" not in (text := logging.Formatter().format(record)):
            found.append(text)
        return False

    for name in ("greenroom", "asyncio", "pykka"):
        monkeypatch.setattr(logging.getLogger(name), "filters", [take])
    return found


@pytest.mark.slow
@pytest.mark.timeout(SECONDS * 1.5 + 300)
def test_under_mixed_load_nothing_grows_is_lost_or_happens_twice(tmp_path, complaints):
    effects, promises = tmp_path / "effects", tmp_path / "promises"
    fill_caches()
    before, began, samples, done = measure(), time.monotonic(), [], Counter()
    with faulty_provider() as url:
        # A restart would hide whatever a runtime gathers, so one of the two is never restarted.
        services = [Service(tmp_path / name, effects, url) for name in ("steady.db", "restarted.db")]
        users = [User(service, seed, promises) for seed, service in enumerate(services * USERS_PER_SERVICE)]
        try:
            for _ in range(ROUNDS):
                run_round(users, services[1], done)
                samples.append(measure())
                print(f"{time.monotonic() - began:5.0f} s", samples[-1], flush=True)
                assert complaints == []
            for user in users:
                user.delete_all_but(0)
                done += user.done
        finally:
            for service in services:
                service.runtime.close()

    fifth = ROUNDS // 5
    start, end = typical(samples[fifth : 2 * fifth]), typical(samples[-fifth:])
    happened = Counter(effects.read_text().split())
    print(f"after warm-up {start}\nat the end {end}\n{happened.total()} side effects in {dict(done)}")
    assert [mark for mark, times in happened.items() if times > 1] == []
    assert set(promises.read_text().split()) - set(happened) == set()
    for service in services:
        with greenroom.Runtime(service.path) as rt:
            assert (rt.agents(), rt.pending()) == ([], [])
    assert [name for name, room in ROOM.items() if end[name] > start[name] + room] == []
    wait_until(lambda: all(measure()[name] <= before[name] for name in ("threads", "descriptors", "children")))
    assert complaints == []
