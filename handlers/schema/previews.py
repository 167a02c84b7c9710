"""Reading data again and again while it arrives, without making the finished items of its lists again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from greenroom.handlers.schema import Schema
from greenroom.protocol.data import Json


class Previews:
    """The readings of one answer. Their values share the items that were finished in both."""

    def __init__(self) -> None:
        self._finished: dict[tuple[Schema, tuple[str, ...]], list[Any]] = {}

    def read(self, schema: Schema, data: Json) -> Any:
        """`data` continues that of the last reading, and is used up. Raises `ValueError`."""
        lists = []
        for path in schema.list_paths:
            if type(given := _at(data, path)) is list and given:
                finished = self._finished.setdefault((schema, path), [])
                del given[: len(finished)]
                lists.append((path, finished, max(0, len(given) - 1)))
        value = schema.validate_partial(data)
        for path, finished, count in lists:
            # With a faulty item, a default may stand in the list's place.
            if type(made := _at(value, path)) is list and len(made) >= count:
                made[:0] = finished
                finished += made[len(finished) : len(finished) + count]
        return value


def _at(value: Any, path: Iterable[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value
