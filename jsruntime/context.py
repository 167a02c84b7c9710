"""The only module that touches the QuickJS binding."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import quickjs

from greenroom.protocol.errors import ScriptError


class Context:
    """A QuickJS context with the prelude and some loops loaded. Use it from one thread only."""

    __slots__ = ("_context", "_drain", "_feed", "_run_job")

    def __init__(self, loops: tuple[str, ...]) -> None:
        self._context = quickjs.Context()
        # These handles live as long as the context: dropping one while it runs elsewhere would crash the process.
        driver = self._context.eval_bytecode(_bytecode(_prelude()))
        self._feed, self._drain = driver("feed"), driver("drain")
        self._run_job = self._context.execute_pending_job
        for loop in loops:
            self._context.eval_bytecode(_bytecode(loop))

    def feed(self, inputs: str) -> str:
        """Run the script until it waits. After an error, discard the context."""
        try:
            self._feed(inputs)
            while self._run_job():
                pass
            effects: str = self._drain()
        except quickjs.JSException as error:
            raise ScriptError(str(error)) from error
        return effects


@cache
def _prelude() -> str:
    return (Path(__file__).parent / "prelude.js").read_text("utf-8")


@cache
def _bytecode(source: str) -> bytes:
    """Compiled here and never stored, because QuickJS does not check bytecode."""
    compiled: bytes = quickjs.Context().compile(source)
    return compiled
