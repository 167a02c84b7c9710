"""Starting MCP servers for a test."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from greenroom import MCP
from support import PATIENCE, ROOT, wait_until


def command(folder, *arguments):
    return [sys.executable, str(ROOT / "tests/support/mcp_server.py"), str(folder), *arguments]


def stdio(folder, *arguments, **options):
    return MCP(command(folder, *arguments), connect_timeout=PATIENCE * 2, **options)


def lines(file):
    return file.read_text().split() if file.exists() else []


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(port, words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield process
        finally:
            process.kill()
