"""The service's processes, and what goes wrong around them."""

import subprocess
import sys
import time

from support import ROOT


class Worker:
    """A server process. What it logs goes to the file `log`."""

    def __init__(self, store, effects, log):
        self._command, self._log = [sys.executable, "-m", "support.load.server", store, effects], log
        self.start()

    def start(self):
        with open(self._log, "a") as log:
            self._process = subprocess.Popen(self._command, cwd=ROOT / "tests", stdout=subprocess.PIPE, stderr=log)
        with self._process.stdout as output:
            port = output.readline()
        self.url = f"http://127.0.0.1:{int(port)}" if port else None

    def kill(self):
        self.url = None
        self._process.kill()
        self._process.wait()


def cause_outages(postgres, proxy, chance, over):
    """Latency spikes and outages by turns. It gives the start and end of each outage."""
    outages = []
    while not over.wait(chance.uniform(2, 6)):
        proxy.latency = chance.uniform(0.02, 0.1)
        over.wait(chance.uniform(1, 4))
        proxy.latency = 0
        if over.wait(chance.uniform(0, 6)):
            break
        began, how = time.monotonic(), ("cut", "stall", "crash")[len(outages) % 3]
        {"cut": proxy.go_down, "stall": proxy.stall, "crash": postgres.crash}[how]()
        time.sleep(chance.uniform(1, 10))
        (postgres.start if how == "crash" else proxy.come_back)()
        outages.append((began, time.monotonic()))
    return outages


def keep_killing(workers, chance, over):
    """Kill one process after another, in outages too, and start each again. It gives their number."""
    kills = 0
    while not over.wait(chance.uniform(5, 25)):
        worker = chance.choice(workers)
        worker.kill()
        kills += 1
        worker.start()
        while worker.url is None:  # A process cannot start during an outage.
            time.sleep(3)
            worker.kill()
            worker.start()
    return kills
