"""What happens when an actor crashes."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from greenroom.protocol.errors import AgentCrashed, AgentStopped, Error, describe
from greenroom.protocol.limits import over
from greenroom.protocol.log import ERROR, log

if TYPE_CHECKING:
    from greenroom.actors.turns.driver import Driver

_PERIOD_SECONDS = 60


class Supervisor:
    """Has an agent rebuilt from its journal, unless it keeps crashing. The turn that it crashed in fails."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._recent: list[float] = []
        self._failed: tuple[str, Error] | None = None
        self.restarts = 0

    def restart(self, cause: Exception) -> bool:
        """Note a crash, and say whether to rebuild."""
        driver, now = self._driver, time.monotonic()
        log(ERROR, "agent crashed", agent=driver.name, exc_info=cause)
        self._recent = [then for then in self._recent if now - then < _PERIOD_SECONDS] + [now]
        if driver.stopping or over(len(self._recent), driver.options.limits.restarts):
            stopped = AgentStopped(f"{driver.name!r} crashed {len(self._recent)} times in a minute: {describe(cause)}")
            stopped.__cause__ = cause
            driver.journal = None
            driver.fail_callers(stopped)
            driver.on_give_up(stopped)
            return False
        self.restarts += 1
        driver.services.restarts += 1
        crashed = AgentCrashed(f"{driver.name!r} crashed and was restarted: {describe(cause)}")
        crashed.__cause__ = cause
        turn = driver.journal and driver.journal.conversation.turn
        if turn and turn.questions is None:
            self._failed = turn.request.id, crashed
        return True

    def verdict_on(self, turn_id: str) -> Error | None:
        """The error to end a turn with, if the agent crashed in it."""
        return self._failed[1] if self._failed and self._failed[0] == turn_id else None
