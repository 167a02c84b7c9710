"""Real Postgres and Redis servers, and fixtures that give an empty store on each back end."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import PATIENCE, missing, wait_until

PASSWORD = "s3cret-of-the-tests"
DURABLE = ["sqlite", "postgres", "redis"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """A process on a loopback port, with its data in a folder. It can be stopped and started again."""

    def __init__(self, folder):
        self.folder = folder
        self.port = None
        self.process = None
        self.account = {}

    def start(self):
        for _ in range(5):  # Another test may take a free port before the server does.
            port = self.port or free_port()
            with open(self.folder / "log", "ab") as log:
                self.process = subprocess.Popen(
                    self.command(port), cwd=self.folder, stdout=log, stderr=log, **self.account
                )
            wait_until(lambda port=port: self.process.poll() is not None or self.answers(port))
            if self.process.poll() is None:
                self.port = port
                return
        pytest.fail((self.folder / "log").read_text())

    def crash(self):
        """End it with no chance to save anything."""
        if self.process is not None:
            self.process.send_signal(self.crash_signal)
            self.process.wait(PATIENCE)


class Postgres(Server):
    crash_signal = signal.SIGQUIT  # Unlike SIGKILL, it ends the server's children too.

    def __init__(self, folder):
        super().__init__(folder)
        self.driver = pytest.importorskip("psycopg")
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        self.programs = Path(initdb or missing("Postgres")).resolve().parent
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            self.account = {"user": "nobody", "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "greenroom", "-A", "password", "--pwfile=password"]
        subprocess.run(
            [self.programs / "initdb", *options, "data"], cwd=folder, check=True, capture_output=True, **self.account
        )

    def command(self, port):
        return [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]

    def url(self, port=None):
        return f"postgresql://greenroom:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def answers(self, port):
        try:
            self.driver.connect(self.url(port), connect_timeout=2).close()
        except self.driver.OperationalError:
            return False
        return True

    def new_store(self):
        schema = f"test_{secrets.token_hex(8)}"
        with self.driver.connect(self.url()) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"


class Redis(Server):
    crash_signal = signal.SIGKILL

    def __init__(self, folder):
        super().__init__(folder)
        self.driver = pytest.importorskip("redis")
        self.program = shutil.which("redis-server") or missing("Redis")

    def command(self, port):
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return [self.program, "--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD, *durable]

    def url(self, port=None):
        return f"redis://:{PASSWORD}@127.0.0.1:{port or self.port}/0"

    def client(self, port=None):
        return self.driver.Redis.from_url(self.url(port), socket_timeout=PATIENCE)

    def answers(self, port):
        try:
            with self.client(port) as client:
                return client.info()["process_id"] == self.process.pid and client.dbsize() >= 0
        except self.driver.RedisError:
            return False

    def new_store(self):
        return f"{self.url()}?prefix=test_{secrets.token_hex(8)}"


class PgBouncer(Server):
    """In transaction mode, with one server connection for all its clients."""

    crash_signal = signal.SIGKILL

    def __init__(self, folder, postgres):
        super().__init__(folder)
        self.postgres, self.account = postgres, postgres.account
        self.program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("PgBouncer")
        self.database = f"test_{secrets.token_hex(8)}"
        with postgres.driver.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.database}")
            connection.execute(f"ALTER DATABASE {self.database} SET default_transaction_isolation = serializable")
        (folder / "users").write_text(f'"greenroom" "{PASSWORD}"')
        if self.account:
            shutil.chown(folder, self.account["user"])

    def command(self, port):
        (self.folder / "settings").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={self.postgres.port} dbname={self.database}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        return [self.program, "settings"]

    def url(self):
        return self.postgres.url(self.port)

    def answers(self, port):
        return self.postgres.answers(port)


@contextmanager
def running(kind, *arguments):
    """A server of one's own, for a test that crashes it or changes its settings."""
    with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:  # Only its owner can enter pytest's folder.
        server = kind(Path(folder), *arguments)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres_server():
    with running(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with running(Redis) as server:
        yield server


def new_store(request, backend):
    if backend == "memory":
        return None
    if backend == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "store.db")
    return request.getfixturevalue(f"{backend}_server").new_store()


@pytest.fixture(params=["memory", *DURABLE])
def store(request):
    """What to give `Runtime` for an empty store: `None`, a path or a URL."""
    return new_store(request, request.param)


@pytest.fixture(params=DURABLE)
def durable_store(request):
    """The same, for the stores that outlive a runtime. It is text, so another process can be given it."""
    return new_store(request, request.param)
