"""Bounds on the patterns that only a backtracking engine can match."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

SECONDS = 1
_MAX_UNROLLED = 100_000
_LEAST = re.compile(r"\{(\d+)")

_left: ContextVar[list[float]] = ContextVar("greenroom.pattern_seconds")


@contextmanager
def time_limit() -> Iterator[None]:
    """All the searches within this share `SECONDS`, so that many values cannot each take them."""
    token = _left.set([SECONDS])
    try:
        yield
    finally:
        _left.reset(token)


def search(compiled: Any, text: str) -> object:
    """Raises `TimeoutError`. Other threads run meanwhile."""
    left, began = _left.get([SECONDS]), time.thread_time()
    if left[0] <= 0:
        raise TimeoutError
    found = compiled.search(text, concurrent=True, timeout=left[0])
    left[0] -= time.thread_time() - began
    return found


def check_repeats(tokens: Iterable[str]) -> None:
    """Compiling has no time limit, and writes out each repeat as often as it must occur. Raises `ValueError`."""
    groups, last = [0], 0
    for token in tokens:
        if token == "(":
            groups.append(0)
            continue
        if token == ")" and len(groups) > 1:
            last = added = groups.pop()
        elif token == "+" or _LEAST.match(token):
            added = last * int(token.strip("{}").partition(",")[0] if token != "+" else 1)
        else:
            last = added = 1
        groups[-1] += added
        if groups[-1] > _MAX_UNROLLED:
            raise ValueError(f"its repeats require over {_MAX_UNROLLED:,} characters")
