"""Installs a peer and times a case, such as ``agno http aiohttp``: an adapter, a workload and its options."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from far_postgres import far_postgres

HERE = Path(__file__).resolve().parent
VENVS = Path(tempfile.gettempdir(), "greenroom-peers")
SAMPLE_SECONDS = 120


@cache
def python_of(adapter, venvs):
    """The interpreter that has this adapter's framework. Each gets an environment with nothing else in it."""
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if not uv:
        sys.exit("The frameworks are installed with uv: pip install uv")
    venv, pins = venvs / adapter, HERE / "requirements" / f"{adapter}.txt"
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, venv], check=True)
    wanted = (
        ["--reinstall-package", adapter, f"{HERE.parents[1]}[postgres]"] if adapter == "greenroom" else ["-r", pins]
    )
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", venv, *wanted], check=True)
    return venv / "bin/python"


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sample(case, python, **addresses):
    """The figures of one fresh process."""
    adapter, *words = case.split()
    command = [python, HERE / f"peer_{adapter}.py", *words]
    env = {"PATH": os.environ["PATH"], **addresses}  # No keys, proxies or CA settings leak in.
    wall, cpu = time.perf_counter(), children_cpu()
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=SAMPLE_SECONDS)
    except subprocess.TimeoutExpired:
        sys.exit(f"{case} took over {SAMPLE_SECONDS} s")
    wall, cpu = time.perf_counter() - wall, children_cpu() - cpu
    if done.returncode:
        sys.exit(f"{case} failed with status {done.returncode}:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures | {"wall_s": wall, "cpu_s": cpu} if "cold" in words else figures


@cache
def medians(case, venvs, runs):
    """The median of each of the case's figures, to three digits."""
    python = python_of(case.split()[0], venvs)
    samples = (on_postgres if case.split()[1] == "postgres" else with_fake_server)(case, python, runs)
    return {key: float(f"{statistics.median(each[key] for each in samples):.3g}") for key in samples[0]}


def with_fake_server(case, python, runs):
    command = [sys.executable, HERE / "fake_server.py", str(runs * SAMPLE_SECONDS + 5)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            return [sample(case, python, FAKE_PORT=port) for _ in range(runs)]
        finally:
            server.terminate()


def on_postgres(case, python, runs):
    """The case's options are the milliseconds that a round trip takes and, if it likes, how many conversations."""
    with far_postgres(float(case.split()[2])) as new_database:
        urls = (new_database() for _ in range(runs))
        return [sample(case, python, FAKE_PORT="0", DIRECT_POSTGRES=near, FAR_POSTGRES=far) for near, far in urls]


if __name__ == "__main__":
    print(json.dumps(medians(" ".join(sys.argv[1:]), VENVS, 1), indent=2))
