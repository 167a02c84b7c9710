"""Where scripts run: QuickJS contexts behind a string-in, string-out interface."""

from greenroom.jsruntime.engines import Engines
from greenroom.jsruntime.session import ContextLost, Session

__all__ = ["ContextLost", "Engines", "Session"]
