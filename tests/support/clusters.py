"""One small Ray for a test run, and ways for a test to see and steer code that runs on a shard."""

import os
import secrets
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from greenroom.actors.cluster.connection import LOOPBACK, on_loopback
from support import ROOT, wait_until

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "include_dashboard": False}


@contextmanager
def ray_environment():
    """Shards can import the tests' modules, and Ray keeps no token in the home folder."""
    settings = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)]),
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    with on_loopback(), patch.dict(os.environ, settings):
        yield


@contextmanager
def small_ray():
    import ray

    with ray_environment():
        ray.init("local", _node_ip_address=LOOPBACK, logging_level="warning", log_to_driver=False, **NODE)
    try:
        yield
    finally:
        ray.shutdown()


class Notes:
    """Lines in a file, which a test and its shards can all add to."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, line):
        with self.path.open("a") as file:
            file.write(f"{line}\n")

    def read(self):
        return self.path.read_text().splitlines()

    def wait_for(self, line):
        wait_until(lambda: line in self.read())


def process_id(prompt):
    return str(os.getpid())


def name_on(cluster, shard, stem="agent"):
    return next(name for number in range(1000) if cluster.shard_of(name := f"{stem}{number}") == shard)
