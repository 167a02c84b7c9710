"""Contexts in the host process, for this release's own scripts."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from greenroom.agent_scripts import Script
from greenroom.jsruntime.context import Context
from greenroom.jsruntime.session import ContextLost
from greenroom.protocol.recency import Recency

_MAX_IN_USE = 128


class Pool:
    """Lends each running turn a context, and takes it back for reuse.

    A context takes about 190 KB, and making one costs more than replaying a turn. So past `_MAX_IN_USE` turns at once,
    the one that has waited longest gives its context up, and is rebuilt from its journal when its result comes.
    """

    def __init__(self) -> None:
        self.in_use: Recency[Loan] = Recency(_MAX_IN_USE, Loan.close)
        self._spare: defaultdict[bytes, list[Context]] = defaultdict(list)

    def open(self, script: Script) -> Loan:
        spare = self._spare[script.digest]
        return Loan(self, spare.pop() if spare else Context(script.loops), spare)

    def close(self) -> None:
        self._spare.clear()


class Loan(msgspec.Struct, eq=False):
    """A `Session` on a pooled context."""

    _pool: Pool
    _context: Context | None
    _spare: list[Context]

    def feed(self, inputs: str, *, recorded: bool = False) -> str:
        if self._context is None:
            raise ContextLost
        self._pool.in_use.use(self)
        try:
            return self._context.feed(inputs)
        except BaseException:
            self._context = None  # It is not fit for reuse.
            raise

    def close(self) -> None:
        self._pool.in_use.discard(self)
        if self._context is not None:
            self._spare.append(self._context)
        self._context = None
