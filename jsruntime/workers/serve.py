"""A worker's life: run each step that the host sends, one at a time, until the host goes."""

from __future__ import annotations

import os
import signal
import sys
import time

import msgpack

from greenroom.jsruntime.context import Allowance, Breach, Context, Interrupted
from greenroom.jsruntime.workers import wire
from greenroom.jsruntime.workers.hardening import harden
from greenroom.protocol.errors import ScriptError
from greenroom.protocol.recency import Recency

_MAX_CONTEXTS = 512
_MAX_BYTES = 512 * 1024 * 1024
_MAX_SPARE = 8
_GRACE_SECONDS = 0.2
"""How long past its allowance a step may go before the kernel ends the worker. QuickJS stops most steps itself."""
_HAS_TIMER = hasattr(signal, "setitimer")


class Contexts:
    """The sessions' contexts. Past a number or a total size, those that have waited longest are dropped."""

    def __init__(self) -> None:
        self._live: dict[int, tuple[Context, int]] = {}
        """Each session's context and the number of its loops."""
        self._recency: Recency[int] = Recency(_MAX_CONTEXTS, self._drop)
        self._loops: dict[int, tuple[str, ...]] = {}
        self._spare: dict[int, Context] = {}
        self._sizes: dict[int, int] = {}
        self._unmeasured: set[int] = set()
        self._total = 0

    def step(
        self, session: int, number: int | None, loops: tuple[str, ...] | None, inputs: str, allowance: Allowance
    ) -> tuple[int, str, float]:
        if number is None and session not in self._live:
            return wire.EVICTED, "", 0
        try:
            if number is not None:
                if loops is not None:
                    self._loops[number] = loops
                context = self._spare.pop(number) if number in self._spare else Context(self._loops[number])
                self._live[session] = context, number
            self._recency.use(session)
            effects, spent = self._live[session][0].feed_within(inputs, allowance, slack=1.05)
        except Breach as breach:
            outcome, text = wire.BREACH, breach.args[0]
        except Interrupted:  # There are no other threads here, so the time was the script's own.
            outcome, text = wire.BREACH, "script_seconds"
        except ScriptError as error:
            outcome, text = wire.FAILED, str(error)
        else:
            # Measuring is slow, so until it matters a context counts as all that it may have become.
            self._resize(session, allowance.memory or _MAX_BYTES // 8)
            self._unmeasured.add(session)
            return wire.EFFECTS, effects, spent
        self._drop(session)
        return outcome, text, 0

    def close(self, session: int) -> None:
        """Make the next turn's context now, while the host is busy ending this one."""
        if session not in self._live:
            return
        number = self._live[session][1]
        self._drop(session)
        self.prepare(number, self._loops[number])

    def prepare(self, number: int, loops: tuple[str, ...]) -> None:
        self._loops[number] = loops
        if number not in self._spare:
            if len(self._spare) >= _MAX_SPARE:
                del self._spare[next(iter(self._spare))]
            self._spare[number] = Context(self._loops[number])

    def evict(self) -> None:
        while self._total > _MAX_BYTES and self._unmeasured:
            session = self._unmeasured.pop()
            self._resize(session, self._live[session][0].size())
        while self._total > _MAX_BYTES and len(self._recency) > 1:
            self._recency.evict_oldest()

    def _resize(self, session: int, size: int) -> None:
        self._total += size - self._sizes.get(session, 0)
        self._sizes[session] = size

    def _drop(self, session: int) -> None:
        self._live.pop(session, None)
        self._recency.discard(session)
        self._total -= self._sizes.pop(session, 0)
        self._unmeasured.discard(session)


def serve(address_space: int | None) -> None:
    os.environ.clear()
    if _HAS_TIMER:
        # The timer's signal must kill, even if the host ignores or blocks it.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # A replay on another machine must see the same local time.
        os.environ["TZ"] = "UTC0"
        time.tzset()
    read = sys.stdin.buffer.read
    _send(wire.version(), harden(address_space))
    contexts = Contexts()
    while header := read(wire.HEADER.size):
        kind, session, *step = msgpack.unpackb(read(*wire.HEADER.unpack(header)), use_list=False)
        if kind == wire.CLOSE:
            contexts.close(session)
            continue
        if kind == wire.PREPARE:
            contexts.prepare(*step)
            continue
        number, loops, inputs, bounds = step
        allowance = Allowance(*bounds)
        _set_timer(0 if allowance.seconds is None else allowance.seconds + _GRACE_SECONDS)
        reply = contexts.step(session, number, loops, inputs, allowance)
        _set_timer(0)
        _send(*reply)
        contexts.evict()
    os._exit(0)


def _set_timer(seconds: float) -> None:
    """This timer counts only the time that the process computes, so a busy machine does not advance it."""
    if _HAS_TIMER:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _send(*message: object) -> None:
    sys.stdout.buffer.write(wire.frame(*message))
    sys.stdout.buffer.flush()
