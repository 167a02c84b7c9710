"""Evaluating code in a Jupyter kernel that somebody else has started."""

from __future__ import annotations

import asyncio
import base64
import queue
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.features.code_tools.evaluation.repl import MAX_OUTPUT
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.conversation.content import Image
from greenroom.protocol.errors import ToolError, describe

_READY_SECONDS = 30
_MAX_IMAGES = 8
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


async def evaluate_in_kernel(connection_file: Path, code: str) -> ToolResult:
    """Each call has a client of its own, so it follows a restarted kernel and leaves nothing to close."""
    client = AsyncKernelClient()
    output = _Output()
    try:
        try:
            await on_thread(client.load_connection_file, str(connection_file))
            client.start_channels(stdin=False, hb=False)
            async with asyncio.timeout(_READY_SECONDS):
                await _greet(client)
        except (OSError, ValueError) as error:
            reason = "it is busy or has stopped" if isinstance(error, TimeoutError) else describe(error)
            raise ToolError(f"The Jupyter kernel cannot be reached, so the code did not run: {reason}") from None
        request = client.execute(code, store_history=False, allow_stdin=False, stop_on_error=False)
        try:
            while not output.done:
                await _read(client, request, output)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(_READY_SECONDS):
                    await _interrupt(client, request, output)
            raise
        return output.result()
    finally:
        for channel in (
            (client.shell_channel, client.iopub_channel, client.control_channel) if client.shell_port else ()
        ):
            if channel.socket is not None:
                channel.socket.close(linger=0)
        await on_thread(client.context.term)


async def _greet(client: AsyncKernelClient) -> None:
    """Output is broadcast, and what is sent before the subscription has taken hold is lost."""
    while True:
        client.kernel_info()
        await client.get_shell_msg()
        with suppress(queue.Empty):
            await client.get_iopub_msg(timeout=0.1)
            return


async def _read(client: AsyncKernelClient, request: str, output: _Output) -> None:
    message = await client.get_iopub_msg()
    if message["parent_header"].get("msg_id") == request:
        output.add(message["msg_type"], message["content"])


async def _interrupt(client: AsyncKernelClient, request: str, output: _Output) -> None:
    """Until our code has started, an interrupt would hit somebody else's cell."""
    while not output.started:
        await _read(client, request, output)
    client.control_channel.send(client.session.msg("interrupt_request", {}))
    await client.get_control_msg()


class _Output:
    def __init__(self) -> None:
        self.started = self.done = self._failed = False
        self._texts: list[str] = []
        self._size = 0
        self._images: list[Image] = []

    def add(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "status":
            self.started, self.done = True, content["execution_state"] == "idle"
        elif kind == "stream":
            self._write(content["text"])
        elif kind == "error":
            self._failed = True
            self._write(_COLOURS.sub("", "\n".join(content["traceback"])))
        elif kind in ("execute_result", "display_data"):
            self._write(content["data"].get("text/plain", "") + "\n")
            if "image/png" in content["data"] and len(self._images) < _MAX_IMAGES:
                self._images.append(Image(base64.b64decode(content["data"]["image/png"]), "image/png"))

    def result(self) -> ToolResult:
        text = "".join(self._texts) or "[No output]"
        if self._size > MAX_OUTPUT:
            text += f"\n[{self._size - MAX_OUTPUT} characters left out]"
        return ToolResult([text, *self._images] if self._images else text, is_error=self._failed)

    def _write(self, text: str) -> None:
        if self._size < MAX_OUTPUT:
            self._texts.append(text[: MAX_OUTPUT - self._size])
        self._size += len(text)
