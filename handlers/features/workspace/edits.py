"""Edits to a text, and their diff."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_CONTEXT = 3


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


class _Block(NamedTuple):
    """Whole lines that give way to others."""

    first: int
    stop: int
    lines: list[str]


def apply(text: str, edits: Iterable[Replacement], start: int = 0, end: int | None = None) -> str:
    """The text, or a slice of it, with edits that are in order and do not overlap."""
    pieces: list[str] = []
    for edit in edits:
        pieces += text[start : edit.start], edit.text
        start = edit.end
    return "".join(pieces) + text[start:end]


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    head = _common_start(old, new)
    return head, _common_start(old[head:][::-1], new[head:][::-1])


def _common_start(old: Sequence[object], new: Sequence[object]) -> int:
    """It compares halves, because a loop over each byte of a large file would take seconds."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low


def unified_diff(name: str, text: str, edits: list[Replacement]) -> str:
    """It is made from the edits, because difflib takes quadratic time to find many of them again."""
    lines = _lines(text)
    hunks: list[list[_Block]] = []
    for block in _blocks(text, lines, edits):
        if not hunks or block.first - hunks[-1][-1].stop > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(block)
    output = [f"--- a/{name}\n", f"+++ b/{name}\n"]
    shift = 0
    for hunk in hunks:
        first, stop = max(hunk[0].first - _CONTEXT, 0), min(hunk[-1].stop + _CONTEXT, len(lines))
        growth = sum(len(block.lines) - (block.stop - block.first) for block in hunk)
        output.append(f"@@ -{_range(first, stop - first)} +{_range(first + shift, stop - first + growth)} @@\n")
        shift += growth
        for block in hunk:
            output += (f" {line}" for line in lines[first : block.first])
            output += (f"-{line}" for line in lines[block.first : block.stop])
            output += (f"+{line}" for line in block.lines)
            first = block.stop
        output += (f" {line}" for line in lines[first:stop])
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in output)


def _blocks(text: str, lines: list[str], edits: list[Replacement]) -> Iterator[_Block]:
    starts = [0, *accumulate(map(len, lines))]
    first = stop = 0
    group: list[Replacement] = []
    for edit in [*edits, Replacement(len(text), len(text), "")]:  # The last only closes the open group.
        line = bisect_right(starts, edit.start) - 1
        if line >= stop:
            if group:
                new = _lines(apply(text, group, starts[first], starts[stop]))
                head, tail = common_ends(lines[first:stop], new)
                if first + head < stop - tail or head < len(new) - tail:
                    yield _Block(first + head, stop - tail, new[head : len(new) - tail])
            first, group = line, []
        group.append(edit)
        stop = min(bisect_right(starts, edit.end), len(lines))


def _range(first: int, count: int) -> str:
    return str(first + 1) if count == 1 else f"{first + bool(count)},{count}"


def _lines(text: str) -> list[str]:
    """`splitlines` would also split at form feeds and the like."""
    return io.StringIO(text).readlines()
