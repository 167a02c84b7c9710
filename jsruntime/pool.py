"""Contexts in the host process, for this release's own scripts."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from greenroom.agent_scripts import Script
from greenroom.jsruntime.context import Context
from greenroom.jsruntime.session import ContextLost
from greenroom.protocol.recency import Recency

_FIRST_CAPACITY = 16
_MAX_IN_USE = 128
_STEPS_PER_CONTEXT = 64
"""Replaying this many steps costs about as much as making a context."""


class ContextPool:
    """Lends each running turn a context, and takes it back for reuse.

    A context takes about 190 KB, and making one costs more than replaying a short turn. So when all are lent, the turn
    that has waited longest gives its context up, and is rebuilt from its journal when its result comes. Another
    context is allowed each time that replays have cost as much as one.
    """

    def __init__(self) -> None:
        self.in_use: Recency[Loan] = Recency(_FIRST_CAPACITY, Loan.close)
        self._spare: defaultdict[bytes, list[Context]] = defaultdict(list)
        self._replayed = 0

    def count_replayed_step(self) -> None:
        self._replayed += 1
        self.in_use.capacity = min(_FIRST_CAPACITY + self._replayed // _STEPS_PER_CONTEXT, _MAX_IN_USE)

    def open(self, script: Script) -> Loan:
        spare = self._spare[script.digest]
        return Loan(self, spare.pop() if spare else Context(script.loops), spare)

    def close(self) -> None:
        self._spare.clear()


class Loan(msgspec.Struct, eq=False):
    """A `Session` on a pooled context."""

    _pool: ContextPool
    _context: Context | None
    _spare: list[Context]

    def feed(self, inputs: str, *, recorded: bool = False) -> str:
        if self._context is None:
            raise ContextLost
        if recorded:
            self._pool.count_replayed_step()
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
