"""A process on the project's own Python."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from greenroom.handlers.features.code_tools.evaluation.evaluator import Evaluator
from greenroom.handlers.features.code_tools.evaluation.repl import MAX_OUTPUT
from greenroom.handlers.features.subprocesses import tethered
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import ToolError
from greenroom.protocol.log import WARNING, log

# Not run as a script, whose folder would come first on `sys.path`; nor with the project's there during its own imports.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read(), dict(globals()))"


def find_cloudpickle() -> Path:
    """The library is one file of plain Python, so the project's interpreter can load the host's copy."""
    spec = find_spec("cloudpickle")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="cloudpickle")
    return Path(spec.origin).with_name("cloudpickle.py")


class Interpreter(Evaluator):
    def __init__(self, python: str, root: Path, env: Mapping[str, str], startup: str, budget: int) -> None:
        super().__init__()
        files = *map(Path(__file__).with_name, ("repl.py", "staleness.py", "pickling.py")), find_cloudpickle()
        self._command = [python, "-u", "-c", _BOOT, *map(str, files)]
        self._root = root
        self._env = {"PYTHONIOENCODING": "utf-8:backslashreplace", **env}
        self._startup = startup
        self._line_limit = MAX_OUTPUT * 16 + budget * 4  # JSON may spend six characters on a byte.
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._process is not None and self._process.returncode is None:
            return
        self._process = await asyncio.create_subprocess_exec(
            *tethered(self._command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=self._root,
            env=self._env,
            start_new_session=True,
            limit=self._line_limit,
        )
        assert self._process.stdout
        self.revision, self._replies = "", asyncio.Queue()
        self._reader = asyncio.create_task(_read(self._process.stdout, self._replies))
        try:
            reply = await self.exchange({"startup": self._startup})
        except EOFError:
            reply = {"output": f"{self._command[0]} exited. It must be Python 3.8 or later.", "failed": True}
        if reply["failed"]:
            await self.close()
            log(
                WARNING, "interpreter start-up failed", output=reply["output"][-3000:]
            )  # The code is the application's.
            raise ToolError("The interpreter's start-up failed, so the code did not run. The log has the cause.")

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    process.kill()
                elif process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    def _send(self, request: Json) -> None:
        if self._process is None or self._process.stdin is None or self._process.stdin.is_closing():
            self._replies.put_nowait(None)
        else:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")

    def _interrupt(self) -> None:
        if sys.platform == "win32" or self._process is None or self._process.returncode is not None:
            raise ProcessLookupError
        os.killpg(self._process.pid, signal.SIGINT)


async def _read(pipe: asyncio.StreamReader, replies: asyncio.Queue[JsonObject | None]) -> None:
    with suppress(ValueError):  # A line is too long or cut short, so nothing after it can be trusted.
        while line := await pipe.readline():
            replies.put_nowait(json.loads(line))
    replies.put_nowait(None)
