"""`greenroom serve`: agents over HTTP."""

from __future__ import annotations

import argparse
import asyncio
import os
import secrets
import signal
import socket
import sys
from urllib.parse import quote

from greenroom.cli.target import add_target_arguments, import_target, open_target
from greenroom.handlers.invocation import check_seconds
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra
from greenroom.runtime import Runtime

_LAST_BYTES_SECONDS = 2
_BACKLOG = 2048


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add_target_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument(
        "--drain", type=float, default=20, help="seconds that turns get to finish on SIGTERM (default: %(default)s)"
    )
    parser.epilog = "Clients need the bearer token in $GREENROOM_TOKEN. Without it, one is made and printed."


def run(arguments: argparse.Namespace) -> int:
    check_seconds("--drain", arguments.drain)
    with _listen(arguments.host, arguments.port) as listener:
        asyncio.run(_serve(arguments, import_target(arguments), listener))
    return 0


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it: no chunk waits for more.
    return listener


async def _serve(arguments: argparse.Namespace, imported: Runtime | None, listener: socket.socket) -> None:
    with needs_extra("serve"):
        import uvicorn

    from greenroom.server import bearer, create_app

    class DrainingServer(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            """Take no more requests, let turns finish, and then drop the clients that are not reading."""
            closing = asyncio.create_task(super().shutdown(sockets))
            await runtime.aio.close(drain=arguments.drain)
            await asyncio.wait([closing], timeout=_LAST_BYTES_SECONDS)
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await closing

    given = os.environ.get("GREENROOM_TOKEN")
    token = given or secrets.token_urlsafe(24)
    authorize = bearer(token)
    async with open_target(arguments, imported) as runtime:
        app = create_app(runtime, authorize=authorize)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", use_colors=False, backlog=_BACKLOG)
        server = DrainingServer(config)
        for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises the signal again once it has stopped.
            signal.signal(number, server.handle_exit)
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        print(f"Serving at {address}" + ("" if given else f"#token={quote(token)}"), flush=True)
        if given:
            print("To open the inspector, add #token= and the value of GREENROOM_TOKEN.", file=sys.stderr)
        await server.serve([listener])
