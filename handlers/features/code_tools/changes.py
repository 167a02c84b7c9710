"""Which functions and classes a git change touches."""

from __future__ import annotations

import ast
import io
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from greenroom.handlers.features.code_tools.sources import SUFFIXES
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ToolError

_Definitions = dict[tuple[str, str], tuple[int, list[str]]]
"""By kind and dotted name: the first line, and the syntax that is the definition's own."""


def summarise(root: Path, base: str, head: str | None) -> list[JsonObject]:
    """Compares syntax trees, so code that was only moved, reformatted or commented does not count."""
    commits = [_commit(root, revision) for revision in (base, head) if revision is not None]
    listing = _git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", *commits, "--")
    if head is None:
        listing += _git(root, "ls-files", "--others", "--exclude-standard", "-z")
    files = sorted({name for name in os.fsdecode(listing).split("\0") if name.endswith(SUFFIXES) and "\n" not in name})
    olds = _stored(root, commits[0], files)
    news = _stored(root, commits[1], files) if head is not None else (_on_disk(root, name) for name in files)
    return [
        {"file": file, "name": name, "kind": kind, "change": change, "line": line}
        for file, old, new in zip(files, olds, news, strict=True)
        for line, kind, name, change in sorted(_compare(old, new))
    ]


def _compare(old: bytes, new: bytes) -> Iterator[tuple[int, str, str, str]]:
    try:
        before, after = _definitions(old), _definitions(new)
    except (SyntaxError, ValueError, RecursionError) as error:
        yield getattr(error, "lineno", None) or 1, "module", "", "unparsable"
        return
    for key in before.keys() - after.keys():
        yield before[key][0], *key, "removed"
    for key, (line, syntax) in after.items():
        if key not in before or before[key][1] != syntax:
            yield line, *key, "changed" if key in before else "added"


def _definitions(source: bytes) -> _Definitions:
    collector = _Collector()
    collector.collect(ast.parse(source), "module", "", 1)
    return collector.found


class _Collector(ast.NodeTransformer):
    """Takes each definition out of the module or class around it, so that a change counts only once."""

    def __init__(self) -> None:
        self.found: _Definitions = {}
        self._scope = ""

    def collect(self, node: ast.AST, kind: str, name: str, line: int) -> None:
        if kind != "function":
            outer, self._scope = self._scope, f"{name}." if name else ""
            self.generic_visit(node)
            self._scope = outer
        self.found.setdefault((kind, name), (line, []))[1].append(ast.dump(node))  # Overloads share a name.

    def visit(self, node: ast.AST) -> ast.AST | None:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return node if isinstance(node, ast.expr) else self.generic_visit(node)
        self.collect(
            node, "class" if isinstance(node, ast.ClassDef) else "function", self._scope + node.name, node.lineno
        )
        return None


def _commit(root: Path, revision: str) -> str:
    if not isinstance(revision, str) or "\0" in revision:
        raise ToolError(f"A revision is text, such as 'HEAD'; got {revision!r:.80}.")
    try:
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except ToolError as error:
        raise ToolError(f"The revision {revision!r:.80} was not found. {error}") from None


def _stored(root: Path, commit: str, files: list[str]) -> Iterator[bytes]:
    """Each file as it is in the commit, or empty if it is not there."""
    requests = b"".join(os.fsencode(f"{commit}:./{name}\n") for name in files)
    replies = io.BytesIO(_git(root, "cat-file", "--batch", given=requests))
    for _ in files:
        size = replies.readline().split()[-1]
        yield replies.read(int(size) + 1)[:-1] if size.isdigit() else b""


def _on_disk(root: Path, name: str) -> bytes:
    file = root / name
    return file.read_bytes() if file.is_file() and file.resolve().is_relative_to(root) else b""


def _git(root: Path, *arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=given, capture_output=True)
    except OSError as error:
        raise ToolError(f"git cannot be run: {error.strerror}") from error
    if done.returncode:
        raise ToolError(f"git says: {done.stderr.decode(errors='replace').strip():.500}")
    return done.stdout
