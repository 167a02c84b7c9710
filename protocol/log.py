"""Logs, through structlog, without touching the application's set-up.

If the application has configured structlog, entries go through its processors. Otherwise they go to the standard
logger `greenroom`. Where that has no handler either, `logging` itself writes the warnings to standard error.
"""

from __future__ import annotations

import logging
import os
import re
import sys
from functools import cache
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

from greenroom.protocol.errors import Error

__all__ = ["DEBUG", "ERROR", "INFO", "WARNING", "log"]

_standard = logging.getLogger("greenroom")

_SHORTEST_KEY = 8
_KEY_NAME = r"(?:(?:api|access|secret|private|account|subscription)[_-]?key|token|secret|password|passwd|signature)"
_KEY_PLACES = (
    rf"""{_KEY_NAME}\\?["']?(?:=|: ?)\\?["']?""",  # A named value, in a query, a header, a dict or JSON.
    r"[?&](?:key|sig|appid|auth|code)=",
    r"\b(?:Bearer|Basic) (?=\S{8})",
)
_KEYS = rf"""((?:{"|".join(_KEY_PLACES)}))[^\s"'&,;\\]+|(://[^\s/:@]{{0,200}}:)[^\s/]{{1,500}}(?=@)|\bsk-[\w-]{{16,}}"""
_KEY_VARIABLE = r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD)$"
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def log(level: int, event: str, **fields: object) -> None:
    """Write one entry. structlog is imported only when somebody will read it."""
    is_configured = getattr(sys.modules.get("structlog"), "is_configured", None)
    if is_configured and is_configured():
        logger = sys.modules["structlog"].get_logger("greenroom")
    elif _standard.isEnabledFor(level):
        logger = _standard_logger()
    else:
        return
    if isinstance(error := fields.pop("exc_info", None), BaseException):
        # As text, because structlog's renderers would print each frame's variables, keys among them.
        import traceback

        # Frames that are all Greenroom's own, as under a limit that was reached, tell the application nothing.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        is_own = isinstance(error, Error) and not error.__cause__ and all(m.startswith("greenroom.") for m in modules)
        lines = traceback.format_exception_only(error) if is_own else traceback.format_exception(error)
        fields["exception"] = "".join(lines).translate(_CONTROLS)
    for name, value in fields.items():
        if isinstance(value, str) and name not in ("agent", "turn"):
            fields[name] = _without_keys(value)
    getattr(logger, logging.getLevelName(level).lower())(event, **fields)


def _without_keys(text: str) -> str:
    """The application's exceptions quote keys that Greenroom was never given, so they are known by their places."""
    keys = [value for name, value in os.environ.items() if re.search(_KEY_VARIABLE, name, re.IGNORECASE)]
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[key]")
    return re.sub(_KEYS, r"\1\2[key]", text, flags=re.IGNORECASE)


@cache
def _standard_logger() -> Any:
    import structlog

    pairs = structlog.processors.KeyValueRenderer(key_order=["event", "agent", "turn"], drop_missing=True)

    def render(logger: Any, method: str, entry: Any) -> str:
        """A traceback is indented, so that no line of it can pass for another entry."""
        lines = entry.pop("exception", "").splitlines()
        return "\n  ".join([pairs(logger, method, entry), *lines])

    return structlog.stdlib.BoundLogger(_standard, [render], {})
