"""What every session of a user's script does, wherever it runs: keep its account, and check its output."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import msgspec

from greenroom.jsruntime.context import Allowance, Breach
from greenroom.protocol.data import MAX_DEPTH
from greenroom.protocol.errors import LimitExceeded, ScriptError
from greenroom.protocol.limits import MB, Limits

_MAX_STACK_KB = 4096  # Half of a usual thread's stack. Past the real one, recursion is a segfault.
_MAX_OUTPUT = 1024 * MB
_FOR_EVER = 10**8  # Seconds or megabytes. Timers and allocators overflow on far larger numbers.
_RISES_AND_FALLS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{]}'))
_REPLAY_FACTOR = 10
"""How much slower than the first time a replay may be."""


class _Failure(msgspec.Struct):
    message: str
    effect: int | None = None


_decode_effects = msgspec.json.Decoder(list[tuple[int, str, Any]]).decode


class Metered:
    """The base of a `Session` under the `script_*` limits."""

    def __init__(self, limits: Limits, lost: Metered | None) -> None:
        self._limits = limits
        self._computed: float = lost._computed if lost else 0
        self._replayed = 0.0
        self._sent = 0
        self._last_number = 0
        self.losses: int = lost.losses + 1 if lost else 0
        """Contexts lost since the script last took a new step."""

    @contextmanager
    def _naming_breaches(self) -> Iterator[None]:
        try:
            yield
        except Breach as breach:
            name = breach.args[0]
            raise LimitExceeded(f"the script has passed Limits.{name}={getattr(self._limits, name)}") from None

    def _account(self, effects: str, spent: float, recorded: bool) -> str:
        """Charge a step's seconds and output, and return its effects once they have been checked."""
        if recorded:
            self._replayed += spent
        else:
            self._computed += spent
            self.losses = 0
        encoded = effects.encode()
        self._sent += len(encoded)
        try:
            self._check(encoded)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise ScriptError(f"the script's output is {_fault(error, encoded)}") from None
        return effects

    def _allowance(self, recorded: bool) -> Allowance:
        limits = self._limits
        seconds, memory, output = limits.script_seconds, limits.script_memory_mb, limits.script_output_mb
        if seconds is not None:
            seconds = min(
                seconds * _REPLAY_FACTOR - self._replayed if recorded else seconds - self._computed, _FOR_EVER
            )
            if seconds <= 0:
                raise Breach("script_seconds")
        stack = _MAX_STACK_KB if limits.script_stack_kb is None else min(limits.script_stack_kb, _MAX_STACK_KB)
        # To QuickJS, zero means no limit.
        return Allowance(
            seconds,
            None if memory is None else max(1, int(min(memory, _FOR_EVER) * MB)),
            max(1, int(stack * 1024)),
            _MAX_OUTPUT if output is None else int(min(output * MB - self._sent, _MAX_OUTPUT)),
        )

    def _check(self, encoded: bytes) -> None:
        if _is_too_deep(encoded):
            raise RecursionError
        for number, kind, payload in _decode_effects(encoded):
            if kind == "fail":
                msgspec.convert(payload, _Failure)
            elif kind != "done":
                # The journal keys results and approvals by number, so a number must never come twice.
                if not self._last_number < number < 2**53:
                    raise ValueError("its effects are not numbered in order")
                self._last_number = number


def _is_too_deep(encoded: bytes) -> bool:
    """Counts the brackets outside strings, which costs far less than building the values."""
    if encoded.count(b"[") + encoded.count(b"{") <= MAX_DEPTH:
        return False
    skeleton = encoded.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_RISES_AND_FALLS, _NOT_STRUCTURE)
    return max(accumulate(array("b", b"".join(skeleton.split(b'"')[::2]))), default=0) > MAX_DEPTH


def _fault(error: Exception, encoded: bytes) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {MAX_DEPTH} deep"
    if re.search(rb"\\ud[89a-f]", encoded):  # JSON.stringify escapes only the surrogates that have no partner.
        return "not valid: it holds half of a surrogate pair; see toWellFormed()"
    return f"not valid: {error}"
