"""Loading the skills or templates of some folders, so that a bad one costs only itself."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from greenroom.handlers.features.skills.files import FileReader, entries, to_paths
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log

_NOT_SEARCHED = ("node_modules", "__pycache__")
_MAX_FOLDERS = 20_000
_FAULTS_SHOWN = 5
_SHELL = re.compile(r"(?<!\S)!(?:`[^`\n]++`|\{)|^```!", re.MULTILINE)


class _Named(Protocol):
    name: str
    path: Path
    body: str


T = TypeVar("T", bound=_Named)


def load_all(
    option: str, given: object, find: Callable[[Path], Iterable[Path]], load: Callable[[Path, Path, str], T], hint: str
) -> dict[str, T]:
    """All that loads, by name. Of two with one name the first wins, and a path that yields nothing is an error.

    Args:
        find: Gives the files in a folder.
        load: Takes the folder that was searched, a file and its text.
        hint: Says what `find` looks for.
    """
    loaded: dict[str, T] = {}
    reader, done = FileReader(), set()
    for top in to_paths(option, given):
        folder, files = (top, list(find(top))) if top.is_dir() else (top.parent, [top])
        faults = []
        for file in files:
            if (real := os.path.realpath(file)) in done:
                continue
            try:
                item = load(folder, file, reader.read(file, str(file)))
            except UsageError as error:
                if reader.is_spent:
                    raise
                faults.append(str(error))
                continue
            done.add(real)
            if (first := loaded.setdefault(item.name, item)) is not item:
                log(WARNING, "file left out", reason=f"{file}: {first.path} already has the name {item.name!r}")
            elif _SHELL.search(item.body):
                log(WARNING, "shell commands are sent as text, and not run", path=str(file))
        if len(faults) == len(files):
            raise UsageError(f"{option}: nothing was loaded from {top}. {'; '.join(faults[:_FAULTS_SHOWN]) or hint}")
        for fault in faults:
            log(WARNING, "file left out", reason=fault)
    return loaded


def walk(top: Path, *, links: bool = False) -> Iterator[list[Path]]:
    """The entries of each folder, once. As with `os.walk`, emptying the list keeps the walk out of them."""
    waiting, seen = deque([top]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise UsageError(f"{top} holds more than {_MAX_FOLDERS} folders; name the one that is meant")
        try:
            paths = entries(folder)
        except UsageError as error:
            log(WARNING, "folder left out", reason=str(error))
            continue
        yield paths
        folders = (path for path in paths if path.name not in _NOT_SEARCHED and os.path.isdir(path))
        waiting += (path for path in folders if links or not path.is_symlink())
