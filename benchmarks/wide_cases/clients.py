"""The server and the chat command, in this process, so that a request or a line is timed without their start."""

import asyncio
import http.client
import io
import os
import socket
import time
from contextlib import closing, redirect_stdout
from unittest.mock import patch

from timing import Timer

from greenroom.cli import main

TOKEN = "benchmark"


async def time_requests(rt, method, path, body, times, expected=b""):
    """The server is on the runtime's loop, as `greenroom serve` has it. The client's thread is not counted."""
    import uvicorn

    from greenroom.server import bearer, create_app

    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}

    def client(address):
        timer = Timer(lambda: time.process_time() - time.thread_time())
        with closing(http.client.HTTPConnection(*address)) as connection:
            for _ in range(times):
                with timer:
                    connection.request(method, path, body, headers)
                    answer = (response := connection.getresponse()).read()
                assert response.status == 200 and expected in answer, answer[-300:]
        return timer

    app = create_app(rt, authorize=bearer(TOKEN))
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            return await asyncio.to_thread(client, listener.getsockname())
        finally:
            server.should_exit = True
            await serving


class TimedLines(io.TextIOBase):
    """The chat reads a line when it has finished with the last, so a sample lasts from one read to the next."""

    def __init__(self, line, times):
        self.timer = Timer()
        self._lines = self._give(line + "\n", times)

    def _give(self, line, times):
        for _ in range(times):
            with self.timer:
                yield line

    def readline(self, size=-1):
        return next(self._lines, "")


def time_lines(agent, line, times):
    """Pipes a line into `greenroom chat --agent`."""
    lines = TimedLines(line, times)
    with (
        patch(f"{__name__}.target", agent, create=True),
        patch("sys.stdin", lines),
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere),
    ):
        assert main(["chat", "--agent", f"{__name__}:target"]) == 0
    return lines.timer
