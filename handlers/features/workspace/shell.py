"""Running one shell command to its end, with nothing left behind."""

from __future__ import annotations

import codecs
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from greenroom.handlers.features.subprocesses import tethered
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.errors import ToolError

UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
"""Variables that keep programs from waiting for a person, and from holding their output back."""
SHELL = shutil.which("cmd" if sys.platform == "win32" else "bash") or "/bin/sh"

_HEAD_CHARS = 8_000
_TAIL_CHARS = 22_000
_UPDATE_SECONDS = 0.05


class _Excerpt:
    """The start and the end of a text that may grow without bound."""

    def __init__(self) -> None:
        self._head = self._tail = ""
        self._size = 0

    def add(self, text: str) -> None:
        room = _HEAD_CHARS - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-_TAIL_CHARS:]
        self._size += len(text)

    def __str__(self) -> str:
        missing = self._size - len(self._head) - len(self._tail)
        return self._head + (f"\n[{missing} characters left out]\n" if missing else "") + self._tail


class _Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._lock = threading.Lock()
        self._whole, self._unsent = _Excerpt(), _Excerpt()
        self.reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self.reader.start()

    def send(self, context: ToolContext) -> None:
        with self._lock:
            unsent, self._unsent = str(self._unsent), _Excerpt()
        if unsent:
            context.update(unsent)

    def text(self) -> str:
        with self._lock:
            return str(self._whole)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for text in codecs.iterdecode(iter(lambda: pipe.read(65536), b""), "utf-8", "replace"):
                with self._lock:
                    self._whole.add(text)
                    self._unsent.add(text)


def run(command: str, root: Path, env: Mapping[str, str], seconds: float | None, context: ToolContext) -> ToolResult:
    deadline = None if seconds is None else time.monotonic() + seconds
    timed_out = False
    with tempfile.TemporaryFile() as report:
        process = _start(command, root, env, report.fileno())
        assert process.stdout
        try:
            output = _Output(process.stdout)
            while not (_has_ended(process) or context.cancelled.is_set()):
                output.send(context)
                if timed_out := deadline is not None and time.monotonic() > deadline:
                    break
        finally:
            _stop(process)
        report.seek(0)
        code = int(report.read() or process.returncode)
    output.reader.join(1)  # A process that could not be ended may hold the pipe open.
    output.send(context)
    text = output.text()
    if timed_out or code:
        ending = f"Ended by signal {-code}" if code < 0 else f"Exit code {code}"
        if timed_out:
            ending = f"Stopped at the timeout of {seconds:g} s. It may have done part of its work."
        text += f"[{ending}]" if not text or text.endswith("\n") else f"\n[{ending}]"
    details = {"exit_code": None if timed_out else code}
    return ToolResult(text or "[No output]", details=details, is_error=timed_out or code != 0)


def _start(command: str, root: Path, env: Mapping[str, str], report: int) -> subprocess.Popen[bytes]:
    is_windows = sys.platform == "win32"
    try:
        return subprocess.Popen(
            command if is_windows else tethered([SHELL, "-c", "--", command], report),
            shell=is_windows,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=root,
            env=env,
            start_new_session=True,
            pass_fds=() if is_windows else (report,),
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command did not start: {getattr(error, 'strerror', error)}.") from error


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(_UPDATE_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.kill(process.pid, signal.SIGCONT)  # The command may have stopped its whole group.
            os.kill(process.pid, signal.SIGHUP)
    process.wait()
