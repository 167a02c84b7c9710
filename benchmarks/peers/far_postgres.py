"""A temporary Postgres with its default settings, behind a loopback proxy that adds a delay to each round trip."""

import asyncio
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

LIFETIME_SECONDS = 900


@contextmanager
def far_postgres(milliseconds):
    """Gives a function that makes a database, and returns its direct URL and its delayed one."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(initdb or sys.exit("These rows need Postgres's server programs.")).resolve().parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    address = ["-h", "127.0.0.1", "-p", port]
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            quiet["user"] = "nobody"
        subprocess.run(
            [programs / "initdb", "-N", "-A", "trust", "-U", "bench", "-E", "UTF8", "data"], check=True, **quiet
        )
        with (
            subprocess.Popen([programs / "postgres", "-D", "data", *address, "-k", ""], **quiet) as server,
            subprocess.Popen([sys.executable, __file__, port, str(milliseconds)], stdout=subprocess.PIPE) as proxy,
        ):
            try:
                ports = port, int(proxy.stdout.readline()) if milliseconds else port
                while server.poll() is None and subprocess.run([programs / "pg_isready", "-q", *address]).returncode:
                    time.sleep(0.05)

                def new_database():
                    name = f"bench_{os.urandom(4).hex()}"
                    subprocess.run([programs / "createdb", *address, "-U", "bench", name], check=True)
                    return [f"postgresql://bench@127.0.0.1:{each}/{name}" for each in ports]

                yield new_database
            finally:
                proxy.terminate()
                server.send_signal(signal.SIGQUIT)


async def carry(reader, writer, delay):
    loop, waiting = asyncio.get_running_loop(), asyncio.Queue()

    async def give():
        while (item := await waiting.get())[1]:
            await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
        writer.close()

    giving = asyncio.create_task(give())
    with suppress(OSError):
        while data := await reader.read(2**18):
            waiting.put_nowait((loop.time() + delay, data))
    waiting.put_nowait((0, b""))
    await giving


async def proxy(port, delay):
    async def connect(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(near_reader, far_writer, delay), carry(far_reader, near_writer, 0))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    # The default selector rounds each wait up to a millisecond, which would be half of the shortest delay.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(proxy(int(sys.argv[1]), float(sys.argv[2]) / 1000))
