"""Contexts in the host process, for this release's own scripts."""

from __future__ import annotations

import asyncio
from collections import OrderedDict, defaultdict
from contextvars import Context as Variables

from greenroom.agent_scripts import Script
from greenroom.jsruntime.context import Context
from greenroom.jsruntime.session import ContextLost

_MAX_IN_USE = 1024
_MAX_SPARE = 64
_TRIM_SECONDS = 2
"""A burst is often followed by another, so the contexts beyond `_MAX_SPARE` are kept this long."""


class Pool:
    """Lends each running turn a context, and takes it back for reuse.

    A context takes about 190 KB. So past `_MAX_IN_USE` turns at once, the one that has waited longest gives its
    context up, and is rebuilt from its journal when its result comes.
    """

    def __init__(self) -> None:
        self.in_use: OrderedDict[Loan, None] = OrderedDict()
        self._spare: defaultdict[bytes, list[Context]] = defaultdict(list)
        self._trimming = False

    def open(self, script: Script) -> Loan:
        if len(self.in_use) >= _MAX_IN_USE:
            next(iter(self.in_use)).close()
        spare = self._spare[script.digest]
        loan = Loan(self, spare.pop() if spare else Context(script.loops), spare)
        self.in_use[loan] = None
        return loan

    def trim_later(self) -> None:
        if not self._trimming:
            self._trimming = True
            asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim, context=Variables())

    def _trim(self) -> None:
        """A few at a time, because freeing a thousand would stall the loop."""
        self._trimming = False
        for spare in self._spare.values():
            del spare[max(_MAX_SPARE, len(spare) - 2 * _MAX_SPARE) :]
            if len(spare) > _MAX_SPARE:
                self.trim_later()

    def close(self) -> None:
        self._spare.clear()


class Loan:
    """A `Session` on a pooled context."""

    __slots__ = ("_context", "_pool", "_spare")

    def __init__(self, pool: Pool, context: Context, spare: list[Context]) -> None:
        self._pool = pool
        self._context: Context | None = context
        self._spare = spare

    async def feed(self, inputs: str, *, recorded: bool = False) -> str:
        context, self._context = self._context, None  # A context that raises is not taken back.
        if context is None:
            raise ContextLost
        effects = context.feed(inputs)
        self._context = context
        self._pool.in_use.move_to_end(self)
        return effects

    def close(self) -> None:
        self._pool.in_use.pop(self, None)
        if self._context is not None:
            self._spare.append(self._context)
            if len(self._spare) > _MAX_SPARE:
                self._pool.trim_later()
        self._context = None
