"""Chooses where a script runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.agent_scripts import Script
from greenroom.jsruntime.metered import Metered
from greenroom.jsruntime.pool import ContextPool
from greenroom.jsruntime.session import Session
from greenroom.jsruntime.trusted import MAX_LIVE, TrustedSession
from greenroom.protocol.limits import Limits
from greenroom.protocol.recency import Recency
from greenroom.protocol.shares import owner_of

if TYPE_CHECKING:
    from greenroom.jsruntime.workers.pool import WorkerPool


class Engines:
    """One runtime's contexts. Use it on the runtime's loop only."""

    def __init__(self) -> None:
        self._pool = ContextPool()
        self._trusted: Recency[TrustedSession] = Recency(MAX_LIVE, TrustedSession.close)
        self._worker_pool: WorkerPool | None = None

    def open(
        self, script: Script, limits: Limits, trusted: bool, lost: Session | None = None, agent: str = ""
    ) -> Session:
        """A context for one run. Only a `trusted` script may run in this process.

        `lost` is the run's last session, if it raised `ContextLost`. The new one takes over its account.
        `agent` is whose share of the workers it uses.
        """
        if trusted and script.source is None:
            return self._pool.open(script)
        account = lost if isinstance(lost, Metered) else None
        if trusted:
            return TrustedSession(self._trusted, script.loops, limits, account)
        return self._workers().open(script.loops, limits, account, owner_of(agent))

    def prepare(self, script: Script, limits: Limits) -> None:
        """Start what an untrusted script's first step would otherwise wait for."""
        self._workers().prepare(script.loops, limits)

    async def check(self) -> dict[str, str | None]:
        """Start a worker, or raise `ScriptError`. Gives each hardening measure: `None` if active, or else why not."""
        return await self._workers().check()

    async def close(self) -> None:
        self._pool.close()
        if self._worker_pool is not None:
            await self._worker_pool.close()

    def _workers(self) -> WorkerPool:
        if self._worker_pool is None:
            from greenroom.jsruntime.workers.pool import WorkerPool

            self._worker_pool = WorkerPool()
        return self._worker_pool
