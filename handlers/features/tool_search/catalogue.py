"""Ranking tools by the words of their names, descriptions and parameters."""

from __future__ import annotations

import re
import threading

from greenroom.handlers.schema.shapes import walk
from greenroom.handlers.search.text_index import TextIndex
from greenroom.protocol.data import JsonObject

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class Catalogue:
    """It keeps the index of the tools that it last searched."""

    def __init__(self) -> None:
        self._specs: list[JsonObject] = []
        self._index: TextIndex | None = None
        self._lock = threading.Lock()

    def search(self, specs: list[JsonObject], query: str, limit: int) -> list[JsonObject]:
        """The best specs, led by one that the query names. It blocks."""
        with self._lock:
            if self._index is None or specs != self._specs:
                index = TextIndex()
                # Of equals the higher number comes first, so the first tool gets the highest.
                index.update({len(specs) - place: _text_of(spec) for place, spec in enumerate(specs)})
                self._specs, self._index = specs, index
            best = [specs[-number] for number in self._index.search(f"{query} {_HUMP.sub(' ', query)}", limit)]
        named = [spec for spec in specs if spec["name"] == query.strip()]
        return [*named, *(spec for spec in best if spec not in named)][:limit]


def _text_of(spec: JsonObject) -> str:
    """The name counts twice, as it says most."""
    names, prose = [spec["name"], spec["name"]], [spec["description"]]
    for part in walk(spec["parameters"]):
        if isinstance(part, dict):
            names += part["properties"] if isinstance(part.get("properties"), dict) else ()
            prose += [part["description"]] if isinstance(part.get("description"), str) else ()
    return " ".join([_HUMP.sub(" ", " ".join(names)), *prose])
