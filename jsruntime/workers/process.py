"""The host's end of one worker. Nothing that the worker says is taken on trust."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections import deque
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Annotated, cast

import msgspec

from greenroom.jsruntime.context import Allowance, Breach
from greenroom.jsruntime.session import ContextLost
from greenroom.jsruntime.workers import wire
from greenroom.protocol.errors import ScriptError
from greenroom.protocol.log import INFO, WARNING, log

_TICK_SECONDS = 0.1
_START_SECONDS = 60
_MAX_NOTICE = 16 * 1024
"""The bytes of anything from a worker other than effects."""
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "SYSTEMROOT")  # Some interpreters cannot start without them.
_TIMER_SIGNAL: int | None = getattr(signal, "SIGPROF", None)
_BREACHES = ("script_seconds", "script_memory_mb", "script_stack_kb", "script_output_mb")

_decode_greeting = msgspec.msgpack.Decoder(tuple[str, dict[str, str | None]]).decode
_decode_reply = msgspec.msgpack.Decoder(tuple[int, str, Annotated[float, msgspec.Meta(ge=0)]]).decode


class WorkerDied(ContextLost):
    """The worker ended during this session's own step, which may or may not have been the cause."""


@dataclass(slots=True)
class _Step:
    reply: asyncio.Future[tuple[str, float]]
    allowance: Allowance
    movable: bool
    ticks: int = 0
    """How long it has been first in line. Counted in ticks, so that a stalled host does not blame the worker."""


class Worker(asyncio.SubprocessProtocol):
    """A worker answers steps in order, so the first unanswered one is the one that it is running."""

    def __init__(self, address_space: int | None) -> None:
        self.sessions = 0
        self.alive = True
        self.hardening: dict[str, str | None] | None = None
        """The worker's report, once it has started."""
        self.ended = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._settled = asyncio.Event()
        self._start_error: str | None = None
        self._transport: asyncio.SubprocessTransport | None = None
        self._input: asyncio.WriteTransport
        self._steps: deque[_Step] = deque()
        self._loops: dict[tuple[str, ...], int] = {}
        self._early = 0
        self._wanted: dict[tuple[str, ...], None] = {}
        """The loops to prepare once it has started."""
        self._received = bytearray()
        self._stderr = b""
        self._watch: asyncio.TimerHandle | None = None
        self._verdict: Exception | None = None
        self._starting = self._loop.create_task(self._start(address_space), context=Context())

    @property
    def is_stuck(self) -> bool:
        """Whether it has been on one step for a while."""
        return bool(self._steps) and self._steps[0].ticks > 1

    @property
    def backlog(self) -> int:
        """Its steps, with those that wait for it to start."""
        return len(self._steps) + self._early

    async def ready(self) -> None:
        self._early += 1
        try:
            await self._settled.wait()
        finally:
            self._early -= 1
        if self._start_error is not None:
            raise ScriptError(f"a worker process could not start: {self._start_error}")
        if self.hardening is None:
            raise WorkerDied("it was ended as it started")

    def step(
        self, session: int, loops: tuple[str, ...] | None, inputs: str, allowance: Allowance, *, movable: bool
    ) -> asyncio.Future[tuple[str, float]]:
        """Send a step to a worker that is ready. `loops` is given with a session's first.

        A `movable` step gets `ContextLost` rather than wait behind a long one, so that its run goes on elsewhere.
        """
        if not self.alive:
            raise ContextLost
        number = None if loops is None else self._loops.get(loops)
        if number is not None:
            loops = None
        elif loops is not None:
            number = self._loops[loops] = len(self._loops)
        self._send(wire.STEP, session, number, loops, inputs, allowance)
        step = _Step(self._loop.create_future(), allowance, movable)
        self._steps.append(step)
        if self._watch is None:
            self._watch = self._loop.call_later(_TICK_SECONDS, self._tick, context=Context())
        return step.reply

    def prepare(self, loops: tuple[str, ...]) -> None:
        """Have it make a context ahead of the first session with these loops. After that, it keeps one ready."""
        if self.hardening is None:
            self._wanted[loops] = None
        elif loops not in self._loops:
            number = self._loops[loops] = len(self._loops)
            self._send(wire.PREPARE, 0, number, loops)

    def release(self, session: int) -> None:
        self.sessions -= 1
        if self.alive and self.hardening is not None:
            self._send(wire.CLOSE, session)

    def kill(self, verdict: Exception | None = None) -> None:
        """End the process. The step that it is running gets `verdict`, and all others `ContextLost`."""
        if self.alive:
            self.alive, self._verdict = False, verdict or ContextLost()
        if self._transport is not None and self._transport.get_returncode() is None:
            with suppress(ProcessLookupError):
                # Not `transport.kill`, which may reap the child behind the back of asyncio's watcher.
                os.kill(self._transport.get_pid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        if not self.alive:
            self.kill()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_MAX_NOTICE:]
        elif self.alive:
            self._received += data
            try:
                self._read_frames()
            except (ValueError, msgspec.DecodeError) as error:
                if self.hardening is None:
                    self._start_error = str(error)
                self.kill(WorkerDied("it broke the protocol"))

    def connection_lost(self, exc: Exception | None) -> None:
        """The process has ended, and all that it wrote has been read."""
        assert self._transport is not None
        status = self._transport.get_returncode() or 0
        self._transport.close()
        if self.alive:
            log(INFO, "script worker ended", pid=self._transport.get_pid(), status=status)
            if self.hardening is None and status >= 0:
                self._start_error = self._stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it exited"
            timed_out = -status == _TIMER_SIGNAL
            self._verdict = Breach("script_seconds") if timed_out else WorkerDied(f"its exit status was {status}")
        self._end()

    async def _start(self, address_space: int | None) -> None:
        try:
            await self._loop.subprocess_exec(
                lambda: self,
                *_command(address_space),
                env={name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ},
                cwd=os.path.abspath(os.sep),
                start_new_session=True,  # Ctrl-C is for the host to handle.
            )
        except (OSError, NotImplementedError) as error:
            self._start_error = repr(error)
            self._end()
            return
        try:
            await asyncio.wait_for(self._settled.wait(), _START_SECONDS)
        except TimeoutError:
            self._start_error = f"it said nothing for {_START_SECONDS} seconds"
            self.kill()

    def _end(self) -> None:
        self.alive = False
        if self._watch is not None:
            self._watch.cancel()
        for index, step in enumerate(self._steps):
            if not step.reply.done():
                step.reply.set_exception(self._verdict if self._verdict and not index else ContextLost())
        self._steps.clear()
        self._settled.set()
        self.ended.set()

    def _send(self, *message: object) -> None:
        if not self._input.is_closing():  # If it is, `connection_lost` is on its way.
            self._input.write(wire.frame(*message))

    def _read_frames(self) -> None:
        received = self._received
        while len(received) >= wire.HEADER.size:
            (length,) = wire.HEADER.unpack_from(received)
            if length > _MAX_NOTICE + (self._steps[0].allowance.output if self._steps else 0):
                raise ValueError("its output is not Greenroom's protocol")
            end = wire.HEADER.size + length
            if len(received) < end:
                return
            body = received[wire.HEADER.size : end]
            del received[:end]
            if self.hardening is None:
                self._greet(*_decode_greeting(body))
            else:
                self._answer(*_decode_reply(body))

    def _greet(self, version: str, hardening: dict[str, str | None]) -> None:
        if version != wire.version():
            raise ValueError("Greenroom's files have changed since this program started; restart it")
        if missing := {name: reason for name, reason in hardening.items() if reason}:
            log(WARNING, "script worker is not fully hardened", missing=missing)
        self.hardening = hardening
        for loops in self._wanted:
            self.prepare(loops)
        self._settled.set()

    def _answer(self, outcome: int, text: str, seconds: float) -> None:
        if not self._steps or (outcome == wire.BREACH and text not in _BREACHES):
            raise ValueError("it gave an answer that was not asked for")
        step = self._steps.popleft()
        if step.reply.done():
            return
        if outcome == wire.EFFECTS:
            step.reply.set_result((text, seconds))
        elif outcome == wire.BREACH:
            step.reply.set_exception(Breach(text))
        else:
            step.reply.set_exception(ContextLost() if outcome == wire.EVICTED else ScriptError(text[:_MAX_NOTICE]))

    def _tick(self) -> None:
        """Watch a step that takes long. The deadline here is for a worker that its own timer has failed to end."""
        if not self._steps:
            self._watch = None
            return
        self._watch = self._loop.call_later(_TICK_SECONDS, self._tick)
        step = self._steps[0]
        step.ticks += 1
        waited, seconds = step.ticks * _TICK_SECONDS, step.allowance.seconds
        if self.is_stuck:
            for behind in islice(self._steps, 1, None):
                if behind.movable and not behind.reply.done():
                    behind.reply.set_exception(ContextLost())
        if step.reply.done() and step.ticks > 3:
            self.kill()  # Nobody wants this step any more, and others may be waiting behind it.
        elif seconds is not None and waited > _deadline(seconds):
            self.kill(WorkerDied("it stopped answering") if _TIMER_SIGNAL else Breach("script_seconds"))


def _deadline(seconds: float) -> float:
    """Where there is a timer, the deadline is far off, since a step may only be slow because the machine is busy."""
    return 10 * seconds + 10 if _TIMER_SIGNAL else seconds + 0.5


def _command(address_space: int | None) -> list[str]:
    """An isolated interpreter that sees only the standard library and the folders of the packages that it needs."""
    folders: dict[str, None] = {}
    for name in ("_quickjs", "quickjs", "msgpack", "pyseccomp"):
        if (spec := find_spec(name)) and spec.origin:
            folders[os.path.abspath(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])] = None
    boot = os.path.abspath(Path(__file__).with_name("boot.py"))
    return [sys.executable, "-I", "-S", boot, str(address_space or 0), *folders]
