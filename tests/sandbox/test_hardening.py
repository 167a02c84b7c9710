"""What a worker has given up, tried only against a file and a loopback socket of the test's own."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import pytest

from greenroom.jsruntime import Engines
from support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hardening needs Linux")


def test_a_worker_is_hardened_and_inherits_nothing(workers, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", "secret")

    async def look():
        engines = Engines()
        try:
            assert await engines.check() == dict.fromkeys(["parent-death signal", "resource limits", "seccomp"])
            (worker,) = workers()
            assert set(worker.environ()) <= {"LD_LIBRARY_PATH"}
            assert sorted(os.listdir(f"/proc/{worker.pid}/fd")) == ["0", "1", "2"]
            status = Path(f"/proc/{worker.pid}/status").read_text()
            assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
            assert not [
                region for region in worker.memory_maps() if "msgspec" in region.path or "asyncio" in region.path
            ]
        finally:
            await engines.close()

    with open(tmp_path / "inheritable", "w") as file:
        os.set_inheritable(file.fileno(), True)
        asyncio.run(look())


def test_a_hardened_process_has_no_files_sockets_processes_or_signals(tmp_path):
    program = """
        import errno, os, socket, sys
        from greenroom.jsruntime.workers.hardening import harden

        path, port, me, unconnected = sys.argv[1], int(sys.argv[2]), os.getpid(), socket.socket()
        "127.0.0.1".encode("idna")
        harden(None)
        for attempt in (
            lambda: open(path),
            lambda: os.stat(path),
            lambda: os.unlink(path),
            lambda: socket.socket(),
            lambda: unconnected.connect(("127.0.0.1", port)),
            lambda: os.fork() or os._exit(0),
            lambda: os.kill(me, 0),
        ):
            try:
                attempt()
                print("allowed", flush=True)
            except OSError as error:
                print(errno.errorcode[error.errno], flush=True)
        os._exit(0)
    """
    (file := tmp_path / "file").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run_python(program, file, server.getsockname()[1]).split() == ["EPERM"] * 7
    assert file.read_text() == "mine"
