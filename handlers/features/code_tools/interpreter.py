"""A process on the project's own Python that keeps its variables."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from greenroom.handlers.features.subprocesses import tethered
from greenroom.handlers.invocation import unknown_outcome
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.errors import ToolError
from greenroom.protocol.log import WARNING, log

MAX_OUTPUT = 1_000_000
_INTERRUPT_SECONDS = 5
_NEW = "[This is a new interpreter. Any earlier variables are gone.]\n"
# Not run as a script, whose folder would come first on `sys.path`; nor with the project's there during its own imports.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read(), dict(globals()))"


class Interpreter:
    """It starts on first use, and again after it has died. Use it on one loop only."""

    def __init__(self, python: str, root: Path, env: Mapping[str, str], startup: str) -> None:
        self._command = [python, "-u", "-c", _BOOT, str(Path(__file__).with_name("repl.py")), str(MAX_OUTPUT)]
        self._root = root
        self._env = {"PYTHONIOENCODING": "utf-8:backslashreplace", **env}
        self._startup = startup
        self._lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._has_run = False
        self._abandoned: asyncio.Task[None] | None = None
        self.callers = 0

    async def evaluate(self, code: str) -> ToolResult:
        self.callers += 1
        try:
            async with self._lock:
                if self._abandoned is not None:
                    await asyncio.shield(self._abandoned)
                is_new = self._process is None or self._process.returncode is not None
                if is_new:
                    await self._start()
                has_run, self._has_run = self._has_run, True
                try:
                    output, failed = await self._exchange(code)
                except EOFError:
                    raise unknown_outcome("ended the interpreter, and its variables are gone") from None
                # A first call that fails may have counted on variables from before a restart of the host.
                notice = _NEW if is_new and (has_run or failed) else ""
                return ToolResult(notice + (output or "[No output]"), is_error=failed)
        finally:
            self.callers -= 1

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    process.kill()
                elif process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def _start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *tethered(self._command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=self._root,
            env=self._env,
            start_new_session=True,
            limit=MAX_OUTPUT * 8,  # JSON may spend six characters on a byte.
        )
        try:
            output, failed = await self._exchange(self._startup)
        except EOFError:
            output, failed = f"{self._command[0]} exited. It must be Python 3.8 or later.", True
        except asyncio.CancelledError:
            await self.close()  # No code may run after half a start-up.
            raise
        if failed:
            await self.close()
            log(WARNING, "interpreter start-up failed", output=output[-3000:])  # The code is the application's.
            raise ToolError("The interpreter's start-up failed, so the code did not run. The log has the cause.")

    async def _exchange(self, code: str) -> tuple[str, bool]:
        process = self._process
        assert process and process.stdin and process.stdout
        process.stdin.write(json.dumps(code).encode() + b"\n")
        try:
            line = await process.stdout.readline()
        except asyncio.CancelledError:
            self._abandoned = asyncio.create_task(self._interrupt(process, process.stdout))
            raise
        if not line:
            await self.close()
            raise EOFError
        output, failed = json.loads(line)
        return output, failed

    async def _interrupt(self, process: asyncio.subprocess.Process, replies: asyncio.StreamReader) -> None:
        """Stop code that nobody waits for, keeping the variables if it heeds Ctrl-C."""
        if sys.platform != "win32" and process is self._process:
            with suppress(ProcessLookupError, TimeoutError):
                os.killpg(process.pid, signal.SIGINT)
                if await asyncio.wait_for(replies.readline(), _INTERRUPT_SECONDS):
                    return
        await self.close()
