"""Chooses where a script runs."""

from __future__ import annotations

from greenroom.agent_scripts import Script
from greenroom.jsruntime.pool import Pool
from greenroom.jsruntime.session import Session
from greenroom.protocol.errors import RecoveryError
from greenroom.protocol.limits import Limits


class Engines:
    """One runtime's contexts. Use it on the runtime's loop only."""

    def __init__(self) -> None:
        self._pool = Pool()

    def open(self, script: Script, limits: Limits, *, trusted: bool) -> Session:
        """A context for one run. Only a `trusted` script may run in this process."""
        if not trusted:
            raise RecoveryError("the open turn began on a script that is not this release's own")
        return self._pool.open(script)

    async def close(self) -> None:
        self._pool.close()
