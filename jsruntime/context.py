"""The only module that touches the QuickJS binding. Workers import it too, so it needs little else."""

from __future__ import annotations

import json
from functools import cache, lru_cache
from pathlib import Path
from time import process_time, thread_time
from typing import NamedTuple

import quickjs

from greenroom.protocol.errors import ScriptError

_NEARLY_FULL = 64 * 1024
_MAX_ERROR_CHARS = 2000
_BRIEF_SECONDS = 0.001
_PROBE = json.dumps(" " * 8192)


class Allowance(NamedTuple):
    """What one step may use. Sizes are in bytes, and `None` is no limit."""

    seconds: float | None
    memory: int | None
    stack: int
    output: int


class Breach(Exception):
    """A step passed its allowance. The one argument is the name of the field of `Limits`."""


class Interrupted(Exception):
    """QuickJS stopped a step early, because its clock also counts the other threads of the process."""


class Context:
    """A QuickJS context with the prelude and some loops loaded. Use it from one thread only."""

    __slots__ = ("_context", "_drain", "_feed", "_run_job")

    def __init__(self, loops: tuple[str, ...]) -> None:
        self._context = quickjs.Context()
        # These handles live as long as the context: dropping one while it runs elsewhere would crash the process.
        driver = self._context.eval_bytecode(_bytecode(prelude()))
        self._feed, self._drain = driver("feed"), driver("drain")
        self._run_job = self._context.execute_pending_job
        try:
            for loop in loops:
                self._context.eval_bytecode(_bytecode(loop))
        except quickjs.JSException as error:
            raise ScriptError(str(error)[:_MAX_ERROR_CHARS]) from None

    def feed(self, inputs: str) -> str:
        """Run one of this release's own scripts until it waits. After an error, discard the context."""
        try:
            self._feed(inputs)
            while self._run_job():
                pass
            effects: str = self._drain()
        except quickjs.JSException as error:
            raise ScriptError(str(error)) from error
        return effects

    def feed_within(self, inputs: str, allowance: Allowance, slack: float = 1) -> tuple[str, float]:
        """The same for any other script. Returns the effects, and the seconds that this thread computed.

        QuickJS interrupts once the whole process has computed for `slack` times the allowance.
        """
        context, seconds = self._context, allowance.seconds
        context.set_memory_limit(-1 if allowance.memory is None else allowance.memory)
        context.set_max_stack_size(allowance.stack)
        context.set_time_limit(-1 if seconds is None else seconds * slack)
        effects, thrown = None, None
        process_began, began = process_time(), thread_time()
        try:
            self._feed(inputs)
            # QuickJS's own limit starts again with each job.
            while (seconds is None or thread_time() - began < seconds) and self._run_job():
                pass
            effects = self._drain()
        except (quickjs.JSException, UnicodeError) as error:
            thrown = str(error)
        spent = thread_time() - began
        # An interrupt may have been swallowed by a promise, so the clocks decide, not the exception.
        if seconds is not None and spent >= seconds:
            raise Breach("script_seconds")
        if seconds is not None and process_time() - process_began >= seconds * slack:
            raise Interrupted
        if not isinstance(effects, str):
            self._blame_limit(thrown or "null", allowance)
            raise ScriptError((thrown or "the script gave no effects")[:_MAX_ERROR_CHARS])
        if (len(effects) if effects.isascii() else len(effects.encode())) > allowance.output:
            raise Breach("script_output_mb")
        if (failure := _failure(effects)) is not None:
            self._blame_limit(failure, allowance)
        elif (spent > _BRIEF_SECONDS or effects == "[]") and self._is_full():
            raise Breach("script_memory_mb")  # With no memory left, even reporting a failure can fail, silently.
        return effects, spent

    def size(self) -> int:
        """The bytes in use. This walks the whole heap."""
        size: int = self._context.memory()["malloc_size"]
        return size

    def _is_full(self) -> bool:
        """Unlike `size`, this costs the same for any heap. It runs none of the script's code."""
        try:
            return self._context.parse_json(_PROBE) is None
        except quickjs.JSException:
            return True

    def _blame_limit(self, thrown: str, allowance: Allowance) -> None:
        """Raise `Breach` if it was a limit that made the script fail."""
        headline = thrown.partition("\n")[0]
        if headline.removeprefix("RangeError: ") == "Maximum call stack size exceeded":
            raise Breach("script_stack_kb")
        # With no memory left for an Error, QuickJS throws null.
        if allowance.memory is not None and (
            headline in ("null", "InternalError: out of memory") or self.size() > allowance.memory - _NEARLY_FULL
        ):
            raise Breach("script_memory_mb")


def _failure(effects: str) -> str | None:
    """The message of the error that ended the script, unless it is one that the host gave it."""
    if '"fail"' not in effects:
        return None
    try:
        match json.loads(effects):
            case [*_, [_, "fail", {"message": str(message)} as thrown]] if thrown.get("effect") is None:
                return message
    except (ValueError, RecursionError):
        pass  # The host refuses such output, and says why.
    return None


@cache
def prelude() -> str:
    return (Path(__file__).parent / "prelude.js").read_text("utf-8")


@lru_cache(64)
def _bytecode(source: str) -> bytes:
    """Compiled here and never stored, because QuickJS does not check bytecode."""
    compiled: bytes = quickjs.Context().compile(source)
    return compiled
