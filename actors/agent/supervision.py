"""What happens when an actor crashes."""

from __future__ import annotations

from greenroom.protocol.errors import AgentCrashed, AgentStopped, Error, describe
from greenroom.protocol.limits import over
from greenroom.protocol.log import ERROR, log

_PERIOD_SECONDS = 60


class Supervision:
    """Has an agent rebuilt from its journal, unless it keeps crashing. The turn that it crashed in fails."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._recent: list[float] = []
        self._failed: tuple[str, Error] | None = None
        self.restarts = 0

    def judge(self, cause: Exception, turn_id: str | None, now: float, limit: int | None) -> Error | None:
        """Note a crash. Returns why the agent must stop, unless it is to be rebuilt."""
        log(ERROR, "agent crashed", agent=self._name, exc_info=cause)
        self._recent = [then for then in self._recent if now - then < _PERIOD_SECONDS] + [now]
        if over(len(self._recent), limit):
            stopped = AgentStopped(f"{self._name!r} crashed {len(self._recent)} times in a minute: {describe(cause)}")
            stopped.__cause__ = cause
            return stopped
        self.restarts += 1
        if turn_id is not None:
            crashed = AgentCrashed(f"{self._name!r} crashed and was restarted: {describe(cause)}")
            crashed.__cause__ = cause
            self._failed = turn_id, crashed
        return None

    def verdict_on(self, turn_id: str) -> Error | None:
        """The error to end a turn with, if the agent crashed in it."""
        return self._failed[1] if self._failed and self._failed[0] == turn_id else None
