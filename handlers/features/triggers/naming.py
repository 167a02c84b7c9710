"""The names of signals and schedules."""

from __future__ import annotations

from greenroom.protocol.errors import UsageError

_MAX_CHARS = 100


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_CHARS or not name.isprintable():
        raise UsageError(f"{what} is 1 to {_MAX_CHARS} printable characters; got {name!r:.80}")
    return name
