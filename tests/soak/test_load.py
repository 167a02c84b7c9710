"""Three processes on Postgres, through outages and beside a greedy tenant. GREENROOM_LOAD_SECONDS sets the length."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from statistics import median, quantiles

import pytest

import greenroom
from support.load.customers import be_a_customer, be_greedy
from support.load.faults import Worker, cause_outages, keep_killing
from support.load.server import HOG_SECONDS
from support.proxy import Proxy
from support.servers import Postgres, running

SECONDS = float(os.environ.get("GREENROOM_LOAD_SECONDS", 600))
QUIET_SECONDS = SECONDS / 10
"""These come first, with no faults and no greedy tenant."""
TENANTS = ["acme", "globex", "initech"] * 4
GREEDY_PER_WORKER = 7

pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS * 1.5 + 300)]


@dataclass
class Run:
    conversations: list
    greedy: list
    quiet_until: float
    outages: list
    kills: int


def apply_load(postgres, proxy, workers, is_killing):
    over = threading.Event()
    with ThreadPoolExecutor(len(TENANTS) + GREEDY_PER_WORKER * len(workers) + 2) as pool:
        try:
            users = [pool.submit(be_a_customer, name, workers, Random(n), over) for n, name in enumerate(TENANTS)]
            wait(users, QUIET_SECONDS, FIRST_EXCEPTION)
            quiet_until = time.monotonic()
            greedy = [pool.submit(be_greedy, worker, Random(0), over) for worker in workers * GREEDY_PER_WORKER]
            outages = pool.submit(cause_outages, postgres, proxy, Random(1), over)
            kills = [pool.submit(keep_killing, workers, Random(2), over)] if is_killing else []
            wait([*users, *greedy, outages, *kills], SECONDS, FIRST_EXCEPTION)
        finally:
            over.set()
    held = [[conversation for job in jobs for conversation in job.result()] for jobs in (users, greedy)]
    return Run(*held, quiet_until, outages.result(), sum(job.result() for job in kills))


def run_and_audit(folder, is_killing):
    """The run, and its calls of unknown outcome. It fails if anything is lost or repeated."""
    effects, log, began = folder / "effects", folder / "log", (time.monotonic(), sum(os.times()[:4]))
    with running(Postgres) as postgres, Proxy(postgres.url()) as proxy, ExitStack() as stack:
        workers = []
        for _ in range(3):
            workers.append(Worker(proxy.url, effects, log))
            stack.callback(workers[-1].kill)
        run = apply_load(postgres, proxy, workers, is_killing)
        happened, everyone = Counter(effects.read_text().split()), run.conversations + run.greedy
        assert [mark for mark, times in happened.items() if times > 1] == []
        with greenroom.Runtime(postgres.url(), read_only=True) as rt:
            used = [each for each in everyone if each.acknowledged]
            unknown = [mark for each in used for mark in each.audit(rt.get(each.name).history(), happened)]
            assert rt.pending() == []
    print(
        f"\n{sum(len(set(each.acknowledged)) for each in used)} messages, {happened.total()} side effects, "
        f"{len(unknown)} unknown, {sum(each.cancelled for each in used)} turns cancelled, "
        f"{sum(each.lost_requests for each in everyone)} requests lost to {run.kills} kills, "
        f"{len(run.outages)} outages of {sum(end - start for start, end in run.outages):.0f} s in all, "
        f"{(sum(os.times()[:4]) - began[1]) / (time.monotonic() - began[0]):.2f} cores"
    )
    assert run.outages
    assert any(each.cancelled for each in used)
    return run, unknown


def percentile_99(name, timings):
    seconds = [end - start for start, end in timings]
    value = quantiles(seconds, n=100, method="inclusive")[-1]
    print(f"{name}: {len(seconds)} turns, median {median(seconds):.2f} s, p99 {value:.2f} s, most {max(seconds):.2f} s")
    return value


def test_outages_and_a_greedy_tenant_only_delay_turns(tmp_path):
    run, unknown = run_and_audit(tmp_path, is_killing=False)
    timings = [timing for each in run.conversations for timing in each.timings]
    outside = [(start, end) for start, end in timings if not any(start < b and a < end for a, b in run.outages)]
    quiet = percentile_99("quiet", [(start, end) for start, end in timings if end < run.quiet_until])
    loaded = percentile_99("outside the outages", [(start, end) for start, end in outside if end >= run.quiet_until])
    greedy = percentile_99("greedy", [timing for each in run.greedy for timing in each.timings])

    assert unknown == []
    assert sum(each.lost_requests for each in run.conversations + run.greedy) == 0
    assert greedy > 2 * HOG_SECONDS, "the greedy tenant never ran out of threads"
    assert loaded <= 3 * quiet
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_killed_processes_lose_and_repeat_nothing_that_was_acknowledged(tmp_path):
    run, unknown = run_and_audit(tmp_path, is_killing=True)

    assert run.kills > 0
    assert unknown, "no kill struck a running call"
