"""The loops that agents run, as JavaScript files, and the `Script` that names a set of them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgpack


@dataclass(frozen=True, slots=True)
class Script:
    """Everything that a turn evaluates. The journal keeps it by `digest`, so an open turn can finish on it."""

    loops: tuple[str, ...]
    """The text of built-in files, in the order they load."""
    source: str | None = None
    """A user's script, or model-written code. A context that has run any is never reused."""
    filename: str = "script.js"
    digest: bytes = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", hashlib.sha256(self.pack()).digest()[:16])

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb({"loops": self.loops, "source": self.source, "filename": self.filename})
        return packed

    @staticmethod
    def unpack(packed: bytes) -> Script:
        return Script(**msgpack.unpackb(packed, use_list=False))


@cache
def builtin(*names: str) -> Script:
    """This release's own files, such as `builtin("chat")`."""
    return Script(tuple((Path(__file__).parent / f"{name}.js").read_text("utf-8") for name in names))
