"""A user's own script in the host process, for speed."""

from __future__ import annotations

from greenroom.jsruntime.context import Context, Interrupted
from greenroom.jsruntime.metered import Metered
from greenroom.jsruntime.session import ContextLost
from greenroom.protocol.limits import Limits
from greenroom.protocol.recency import Recency

MAX_LIVE = 1024


class TrustedSession(Metered):
    """A fresh context that is never reused. Nothing here can stop a single built-in operation that runs long."""

    def __init__(
        self, live: Recency[TrustedSession], loops: tuple[str, ...], limits: Limits, lost: Metered | None
    ) -> None:
        """`live` holds the runtime's open sessions."""
        super().__init__(limits, lost)
        self._context: Context | None = Context(loops)
        self._live = live

    def feed(self, inputs: str, *, recorded: bool = False) -> str:
        if self._context is None:
            raise ContextLost
        self._live.use(self)
        slack = 1.05 * 2 ** min(self.losses, 10)
        try:
            with self._naming_breaches():
                return self._account(*self._context.feed_within(inputs, self._allowance(recorded), slack), recorded)
        except Interrupted:
            raise ContextLost from None  # Other threads used the time up. The next try is given longer.

    def close(self) -> None:
        self._live.discard(self)
        self._context = None
