"""Logs, through structlog, without touching the application's set-up.

If the application has configured structlog, entries go through its processors. Otherwise they go to the
standard logger `greenroom`, which is silent until the application gives it somewhere to write.
"""

from __future__ import annotations

import logging
import sys
from functools import cache
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

__all__ = ["DEBUG", "ERROR", "INFO", "WARNING", "log"]

_standard = logging.getLogger("greenroom")
_standard.addHandler(logging.NullHandler())


def log(level: int, event: str, **fields: object) -> None:
    """Write one entry. structlog is imported only when somebody will read it."""
    is_configured = getattr(sys.modules.get("structlog"), "is_configured", None)
    if is_configured and is_configured():
        logger = sys.modules["structlog"].get_logger("greenroom")
    elif _standard.isEnabledFor(level) and (len(_standard.handlers) > 1 or logging.root.handlers):
        logger = _standard_logger()
    else:
        return
    if isinstance(error := fields.pop("exc_info", None), BaseException):
        # As text, because structlog's renderers would print each frame's variables, keys among them.
        import traceback

        fields["exception"] = "".join(traceback.format_exception(error))
    getattr(logger, logging.getLevelName(level).lower())(event, **fields)


@cache
def _standard_logger() -> Any:
    import structlog

    renderer = structlog.processors.KeyValueRenderer(key_order=["event", "agent", "turn"], drop_missing=True)
    return structlog.stdlib.BoundLogger(_standard, [renderer], {})
