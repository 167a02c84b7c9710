"""What the process holds, and how fast it may go."""

import ctypes
import gc
import json
import os
import sys
import threading
import time
from statistics import median

import psutil
import pydantic_core

ROOM = {"rss_mb": 12, "workers_mb": 100, "blocks": 10_000, "threads": 8, "descriptors": 16, "children": 3}
"""How far each gauge may drift. Pools of threads, connections and workers swell and shrink with the load."""
_CPU_SHARE = 0.3


def fill_caches():
    """Pydantic's parser keeps 16,384 short strings. Filled slowly by the load, that would look like a leak."""
    pydantic_core.from_json(json.dumps([f"{number:020}" for number in range(200_000)]))


def measure():
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc keeps freed pages in an arena for each thread.
    process = psutil.Process()
    children = process.children(recursive=True)
    return {
        "rss_mb": round(process.memory_info().rss / 2**20, 1),
        "workers_mb": round(sum(map(_resident, children)) / 2**20),
        "blocks": sys.getallocatedblocks(),
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "children": len(children),
    }


def _resident(process):
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def typical(samples):
    return {name: median(sample[name] for sample in samples) for name in ROOM}


class Pace:
    """Holds callers back while the process and its ended children are over their share of one core."""

    def __init__(self):
        self._began, self._spent = time.monotonic(), self._cpu()
        self.over = threading.Event()

    def _cpu(self):
        return sum(os.times()[:4])

    def wait(self):
        self.over.wait((self._cpu() - self._spent) / _CPU_SHARE - (time.monotonic() - self._began))
