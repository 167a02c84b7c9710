"""Finding the project's modules that were edited after their import. Only `repl.py` loads this."""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import os
import sys
from contextlib import suppress
from typing import Any


class Sources:
    """What each of the project's files held when it last ran."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        self._digests: dict[str, bytes] = {}
        # A look at `sys.modules` after each cell would miss an edit made between the import and the cell's end.
        sys.addaudithook(self._note)

    def changed(self) -> set[str]:
        """Their bytecode is removed, since Python would reuse it after an edit of the same size in the same second."""
        paths = {path for path, digest in self._digests.copy().items() if _digest(path) != digest}
        for path in paths:
            with suppress(OSError):
                os.remove(importlib.util.cache_from_source(path))
        return paths

    def stale_modules(self) -> list[str]:
        if not (paths := self.changed()):
            return []
        # A plain `getattr` would make a lazy module load.
        files = {name: inspect.getattr_static(module, "__file__", None) for name, module in sys.modules.copy().items()}
        return sorted(name for name, file in files.items() if isinstance(file, str) and os.path.abspath(file) in paths)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and getattr(arguments[0], "co_filename", "").endswith(".py"):
            path = os.path.abspath(arguments[0].co_filename)
            if path.startswith(self._root) and "site-packages" not in path[len(self._root) :]:
                self._digests[path] = _digest(path)


def _digest(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.sha256(file.read()).digest()
    return b""
