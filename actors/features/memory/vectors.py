"""Search by meaning. A vector is kept as little-endian 32-bit floats, scaled to length 1."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra

_FLOAT = "<f4"


def to_vectors(given: Any, count: int) -> list[bytes]:
    """Check what an `embed` function returned."""
    with needs_extra("embeddings"):
        import numpy

    try:
        matrix = numpy.asarray(given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        matrix = numpy.empty(0)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not numpy.isfinite(matrix).all():
        raise UsageError(f"embed must return {count} equally long lists of finite numbers, one for each text")
    lengths = numpy.linalg.norm(matrix, axis=1, keepdims=True)
    return [row.tobytes() for row in (matrix / numpy.where(lengths, lengths, 1)).astype(_FLOAT)]


class Vectors:
    """Those of one size lie end to end, so that a search is one product of matrices."""

    def __init__(self) -> None:
        self._by_size: defaultdict[int, tuple[bytearray, list[int]]] = defaultdict(lambda: (bytearray(), []))
        self._places: dict[int, tuple[int, int]] = {}

    def add(self, entry: int, vector: bytes) -> None:
        data, entries = self._by_size[len(vector)]
        self._places[entry] = len(vector), len(entries)
        data.extend(vector)
        entries.append(entry)

    def remove(self, entry: int) -> None:
        """The last vector takes its place."""
        if entry in self._places:
            size, place = self._places[entry]
            data, entries = self._by_size[size]
            data[place * size : (place + 1) * size], entries[place] = data[-size:], entries[-1]
            self._places[entries.pop()] = size, place
            del data[-size:], self._places[entry]

    def nearest(self, vector: bytes, limit: int) -> list[int]:
        """By cosine, leaving out those that have nothing in common with it."""
        import numpy

        data, entries = self._by_size[len(vector)]
        if self._places and not entries:
            raise UsageError("embed gives vectors of another length than those stored; put the entries again")
        query = numpy.frombuffer(vector, _FLOAT)
        scores = numpy.frombuffer(data, _FLOAT).reshape(-1, len(query)) @ query
        return [entries[place] for place in numpy.argsort(-scores)[:limit] if scores[place] > 0]
