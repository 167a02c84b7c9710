"""Searching and rewriting a project by syntax."""

from __future__ import annotations

import ast
import threading
from collections.abc import Iterator
from pathlib import Path

from greenroom.handlers.features.code_tools.patterns import Pattern
from greenroom.handlers.features.code_tools.sources import SourceFile, read_sources, write_sources
from greenroom.handlers.features.workspace.edits import apply, unified_diff
from greenroom.protocol.errors import ToolError

_MAX_MATCHES = 200
_MAX_MATCH_CHARS = 400
_writing = threading.Lock()


def search(root: Path, pattern: str, path: str, cancelled: threading.Event) -> str:
    matcher = Pattern(pattern)
    skipped: list[str] = []
    found: list[str] = []
    for source in _until(cancelled, read_sources(root, path, skipped)):
        for match in matcher.find(source.text)[: _MAX_MATCHES + 1]:
            text = match.text()
            shown = text if len(text) <= _MAX_MATCH_CHARS else text[:_MAX_MATCH_CHARS] + " [...]"
            found.append(f"{source.name}:{match.range().start.line + 1}: {shown}")
        if len(found) > _MAX_MATCHES:
            found[_MAX_MATCHES:] = [f"[Stopped at {_MAX_MATCHES} matches. Narrow the pattern or the path.]"]
            break
    return "\n".join(found or [_no_matches(matcher)]) + _skipped(skipped)


def rewrite(root: Path, pattern: str, replacement: str, path: str, dry_run: bool, cancelled: threading.Event) -> str:
    matcher = Pattern(pattern)
    matcher.check_replacement(replacement)
    skipped: list[str] = []
    changes: list[tuple[SourceFile, str]] = []
    diffs: list[str] = []
    total = nested = 0
    for source in _until(cancelled, read_sources(root, path, skipped)):
        edits, left = matcher.edits(source.text, replacement)
        total, nested = total + len(edits), nested + left
        text = apply(source.text, edits)
        if text != source.text:
            if (problem := _syntax_error(text)) and not _syntax_error(source.text):
                raise ToolError(f"The replacement would break {source.name}: {problem}. No file was changed.")
            changes.append((source, text))
            diffs.append(unified_diff(source.name, source.text, edits))
    if not total:
        return _no_matches(matcher) + _skipped(skipped)
    if not dry_run:
        with _writing:
            write_sources(changes)
    summary = f"{'Dry run: would replace' if dry_run else 'Replaced'} {total} match(es) in {len(changes)} file(s)."
    if nested:
        summary += f" {nested} more lie inside those, and need another call."
    return f"{summary}{_skipped(skipped)}\n{''.join(diffs)}"


def _until(cancelled: threading.Event, sources: Iterator[SourceFile]) -> Iterator[SourceFile]:
    for source in sources:
        yield source
        if cancelled.is_set():
            raise ToolError("The call was cancelled.")


def _syntax_error(text: str) -> str | None:
    try:
        ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError) as error:
        return str(error).replace("<unknown>, ", "")
    return None


def _no_matches(pattern: Pattern) -> str:
    if pattern.is_malformed:
        raise ToolError("The pattern is not valid Python, and matches nothing.")
    return "No matches."


def _skipped(files: list[str]) -> str:
    return f"\nSkipped {len(files)} file(s): {', '.join(files[:20])}" if files else ""
