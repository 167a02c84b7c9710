"""Checks of the bounds that a caller puts on a search or a listing."""

from __future__ import annotations

from datetime import datetime

from greenroom.protocol.errors import UsageError


def check_limit(limit: object, most: int) -> None:
    if type(limit) is not int or not 1 <= limit <= most:
        raise UsageError(f"limit is a whole number from 1 to {most}; got {limit!r:.40}")


def read_time(name: str, time: object, default: float) -> float:
    if time is None:
        return default
    if isinstance(time, datetime):
        return time.timestamp()
    if isinstance(time, bool) or not isinstance(time, int | float) or not abs(time) < 1e18:
        raise UsageError(f"{name} is a datetime, or seconds since 1970; got {time!r:.40}")
    return float(time)
