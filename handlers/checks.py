"""Checks of the settings that a runtime, middleware, nodes and tools are given."""

from __future__ import annotations

import math
from collections.abc import Collection

from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.errors import UsageError


def check_count(name: str, count: object, least: int, *, optional: bool = False) -> None:
    if not (optional and count is None) and (type(count) is not int or count < least):
        raise UsageError(f"{name} is a whole number, {least} or more; got {count!r:.40}")


def check_amount(name: str, amount: object) -> None:
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < math.inf:
        raise UsageError(f"{name} is a number, 0 or more; got {amount!r:.40}")


def tool_names(name: str, given: object) -> frozenset[str]:
    names = given if isinstance(given, Collection) and not isinstance(given, str) else None
    if names is None or not all(isinstance(item, str) and is_identifier(item) for item in names):
        raise UsageError(f"{name} is a list of tools' names; got {given!r:.80}")
    return frozenset(names)


class ToolChoice:
    """A `tools` setting: True for all, False for none, or names."""

    def __init__(self, given: bool | Collection[str]) -> None:
        self._names = None if given is True else tool_names("tools", () if given is False else given)

    def __contains__(self, name: str) -> bool:
        return self._names is None or name in self._names
