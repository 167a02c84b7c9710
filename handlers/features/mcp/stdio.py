"""The transport to a server on stdio. The SDK's own would read a line of any length into memory."""

from __future__ import annotations

import json
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import types
from mcp.shared.message import SessionMessage

from greenroom.handlers.features.subprocesses import tethered
from greenroom.protocol.limits import MB

MAX_MESSAGE_BYTES = 64 * MB
TOO_LARGE = f"it sent a message over the limit of {MAX_MESSAGE_BYTES // MB} MB"

_EXIT_SECONDS = 2
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)

if sys.platform == "win32":
    from mcp.os.win32.utilities import create_windows_process
    from mcp.os.win32.utilities import terminate_windows_process_tree as _terminate

    async def _start(command: Sequence[str], env: dict[str, str], folder: Path) -> Any:
        return await create_windows_process(command[0], list(command[1:]), env, None, folder)
else:
    from mcp.os.posix.utilities import terminate_posix_process_tree as _terminate

    async def _start(command: Sequence[str], env: dict[str, str], folder: Path) -> Process:
        return await anyio.open_process(tethered(command), env=env, cwd=folder, stderr=None, start_new_session=True)


@asynccontextmanager
async def open_stdio(
    command: Sequence[str], env: dict[str, str], folder: Path, on_fault: Callable[[str], None]
) -> AsyncIterator[Any]:
    """Start the server, and give the pair of streams that the SDK's client takes."""
    process = await _start(command, env, folder)
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    with received, incoming, outgoing, to_send:
        async with anyio.create_task_group() as group:
            group.start_soon(_read, process, received, on_fault)
            group.start_soon(_write, process, to_send, received)
            try:
                yield incoming, outgoing
            finally:
                group.cancel_scope.cancel()
                with anyio.CancelScope(shield=True):
                    await _stop(process)


async def _read(process: Process, received: ObjectSendStream[SessionMessage], on_fault: Callable[[str], None]) -> None:
    assert process.stdout is not None
    lines = BufferedByteReceiveStream(process.stdout)
    async with received:
        with suppress(*_CLOSED):
            while True:
                try:
                    line = await lines.receive_until(b"\n", MAX_MESSAGE_BYTES)
                except anyio.DelimiterNotFound:
                    on_fault(TOO_LARGE)
                    return
                try:
                    data = json.loads(line.decode(errors="replace"))
                    message = types.jsonrpc_message_adapter.validate_python(data, by_name=False)
                except (ValueError, RecursionError):
                    continue  # Many servers print banners and logs here.
                await received.send(SessionMessage(message))


async def _write(
    process: Process, to_send: ObjectReceiveStream[SessionMessage], received: ObjectSendStream[SessionMessage]
) -> None:
    assert process.stdin is not None
    try:
        async for each in to_send:
            await process.stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    except _CLOSED:
        await received.aclose()  # No answer can come, so the client must not wait for one.


async def _stop(process: Process) -> None:
    """As the protocol asks: close the server's input, give it time to exit, and then end it."""
    assert process.stdin is not None
    with anyio.move_on_after(_EXIT_SECONDS), suppress(*_CLOSED):
        await process.stdin.aclose()
        await process.wait()
    if process.returncode is None:
        await _terminate(process)
    with anyio.move_on_after(_EXIT_SECONDS), suppress(*_CLOSED):
        await process.aclose()
