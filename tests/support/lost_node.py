"""Two Ray nodes on this machine, one of which is killed under load. It needs a process that has no other Ray."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
from ray.cluster_utils import Cluster as Nodes

import greenroom
from greenroom.actors.cluster.connection import LOOPBACK
from greenroom.testing import call
from support import PATIENCE, said, wait_until
from support.clusters import NODE, Notes, ray_environment


@contextmanager
def two_nodes():
    """The cluster's address, and the second node's raylet."""
    with ray_environment():
        nodes = Nodes()
        try:
            nodes.add_node(node_ip_address=LOOPBACK, **NODE)
            second = nodes.add_node(node_ip_address=LOOPBACK, **NODE)
            yield nodes.address, psutil.Process(second.all_processes["raylet"][0].process.pid)
        finally:
            nodes.shutdown()


@contextmanager
def spread_cluster(address, store, raylet):
    """A cluster with shards on both nodes. Ray only tries to spread them, and at times puts all on one."""
    for _ in range(8):
        with greenroom.Cluster(address, store=store, shards=4) as cluster:
            probe = cluster.define("probe", llm=lambda prompt: str(os.getpid()))
            shards = {int(probe(str(key)).chat("Where?", timeout=PATIENCE * 2).content) for key in range(24)}
            on_second = shards & {process.pid for process in raylet.children(recursive=True)}
            if on_second and on_second != shards:
                yield cluster
                return
    raise AssertionError("Ray never put shards on both nodes")


def run(store, effects_file):
    effects = Notes(effects_file)

    def record(text: str):
        effects.add(text)
        time.sleep(0.01)

    def llm(prompt):
        last = prompt["messages"][-1]
        return call("record", text=last["content"]) if last["role"] == "user" else str(os.getpid())

    with two_nodes() as (address, raylet), spread_cluster(address, store, raylet) as cluster:
        kind = cluster.define("load", llm=llm, tools=[record])
        answered = {kind(str(key)): [] for key in range(24)}
        enough = threading.Event()

        def converse(agent):
            while not enough.is_set():
                text = f"{agent.name} {len(answered[agent])}"
                process = int(agent.chat(text, timeout=PATIENCE * 2).content)
                answered[agent].append((text, process, time.monotonic()))

        with ThreadPoolExecutor(len(answered)) as pool:
            callers = [pool.submit(converse, agent) for agent in answered]
            try:
                wait_until(lambda: all(len(turns) >= 5 for turns in answered.values()))
                doomed = {process.pid: process for process in [raylet, *raylet.children(recursive=True)]}
                hit = [agent for agent, turns in answered.items() if turns[-1][1] in doomed]
                for process in doomed.values():
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                killed = time.monotonic()
                # Ray takes most of half a minute to give a node up. A caller that times out ends this wait.
                while any(answered[agent][-3][1] in doomed for agent in hit) and not any(c.done() for c in callers):
                    time.sleep(0.05)
            finally:
                enough.set()
            for caller in callers:
                caller.result()
        return {
            "agents": len(answered),
            "hit": len(hit),
            "seconds": max(next(at for _, pid, at in answered[agent] if pid not in doomed) for agent in hit) - killed,
            "acknowledged": [text for turns in answered.values() for text, _, _ in turns],
            "stored": [text for agent in answered for role, text in said(agent) if role == "user"],
            "unknown": sum("unknown" in text for agent in answered for role, text in said(agent) if role == "tool"),
            "effects": effects.read(),
        }
