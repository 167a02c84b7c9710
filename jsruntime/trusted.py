"""A user's own script in the host process, for speed."""

from __future__ import annotations

from collections import OrderedDict

from greenroom.jsruntime.context import Allowance, Context, Interrupted
from greenroom.jsruntime.metered import Metered
from greenroom.jsruntime.session import ContextLost
from greenroom.protocol.limits import Limits

_MAX_LIVE = 1024


class TrustedSession(Metered):
    """A fresh context that is never reused. Nothing here can stop a single built-in operation that runs long."""

    def __init__(
        self, live: OrderedDict[TrustedSession, None], loops: tuple[str, ...], limits: Limits, lost: Metered | None
    ) -> None:
        """`live` holds the runtime's open sessions, with the one that has waited longest first."""
        super().__init__(limits, lost)
        if len(live) >= _MAX_LIVE:
            next(iter(live)).close()
        self._context: Context | None = Context(loops)
        self._live = live
        live[self] = None

    async def _step(self, inputs: str, allowance: Allowance) -> tuple[str, float]:
        if self._context is None:
            raise ContextLost
        self._live.move_to_end(self)
        try:
            return self._context.feed_within(inputs, allowance, slack=1.05 * 2 ** min(self.losses, 10))
        except Interrupted:
            raise ContextLost from None  # Other threads used the time up. The next try is given longer.

    def close(self) -> None:
        self._live.pop(self, None)
        self._context = None
