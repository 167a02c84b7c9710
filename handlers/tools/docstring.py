"""A docstring, divided between a tool's description and its parameters. No part of it is lost."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

_HEADING = re.compile(r"(?:Args|Arguments|Parameters|Params|Attributes|Other Parameters):?")
_UNDERLINE = re.compile(r"-{3,}")


@lru_cache(512)
def read_docstring(text: str, names: frozenset[str], hinted: frozenset[str]) -> tuple[str, dict[str, str]]:
    """The text without its entries for `names`, and what those say. A hint takes the place of an entry's type."""
    import docstring_parser

    try:
        entries = docstring_parser.parse(text).params
    except (docstring_parser.ParseError, IndexError):  # It is prose that only looks like one of the styles.
        entries = []
    lines, notes = text.splitlines(), {}
    for entry in entries:
        name = entry.arg_name.lstrip("\\*")
        if name in names and name not in notes and entry.description:
            kind = entry.type_name or ""
            says_more = kind and (name not in hinted or not re.fullmatch(r"[\w.]+(?:\[.*\])?", kind))
            notes[name] = f"({kind}) {entry.description}" if says_more else entry.description
            lines = _without_entry(lines, entry)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_without_empty_sections(lines))).strip(), notes


def _without_entry(lines: list[str], entry: Any) -> list[str]:
    """The parser gives no positions, and drops what it does not know. So only lines that it gave back are removed."""
    opening = re.compile(rf"\s*(?:[:@]\w+ (?:[^:]* )?)?{re.escape(entry.arg_name)}(?:\s*[:(]|$)")
    wanted = [line.strip() for line in entry.description.splitlines() if line.strip()]
    for start in (index for index, line in enumerate(lines) if opening.match(line)):
        rest = wanted[1:] if lines[start].rstrip().endswith(wanted[0]) else wanted
        below = [index for index in range(start + 1, len(lines)) if lines[index].strip()][: len(rest)]
        if [lines[index].strip() for index in below] == rest:
            return lines[:start] + lines[max(below, default=start) + 1 :]
    return lines


def _without_empty_sections(lines: list[str]) -> list[str]:
    for index in reversed(range(len(lines))):
        if not _HEADING.fullmatch(lines[index]):
            continue
        is_underlined = index + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[index + 1]))
        end = index + 1 + is_underlined
        below = [line for line in lines[end:] if line.strip()]
        is_over = any(map(_UNDERLINE.fullmatch, below[1:2])) if is_underlined else below and not below[0][0].isspace()
        if not below or is_over:
            lines = lines[:index] + lines[end:]
    return lines
