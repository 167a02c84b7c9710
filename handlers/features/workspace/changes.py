"""A change to one file: working it out, showing it, and taking it back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgpack

from greenroom.handlers.features.workspace.edits import Replacement, common_ends, unified_diff
from greenroom.handlers.features.workspace.files import File, digest
from greenroom.handlers.features.workspace.text import Text, printable
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import ToolError

UNDO = "workspace.undo"
"""The key in private state that each edit sets. The state's earlier versions hold the earlier edits."""


class _Undo(NamedTuple):
    """What turns a file back into what it was. It holds only the bytes that the change removed."""

    root: bytes
    name: str
    before: str
    after: str
    head: int
    tail: int
    removed: bytes


@dataclass(frozen=True, slots=True)
class FileChange:
    file: File
    old: bytes | None
    text: Text
    edits: list[Replacement]
    new: bytes

    @classmethod
    def write(cls, file: File, old: bytes | None, content: str) -> FileChange:
        text = Text(file.name, old or b"")
        return cls._checked(file, old, text, text.overwrite(clean_text(content)))

    @classmethod
    def edit(cls, file: File, data: bytes | None, old: str, new: str, everywhere: bool) -> FileChange:
        if data is None:
            raise ToolError(f"There is no file {file.name}. Make it with write_file.")
        text = Text(file.name, data)
        return cls._checked(file, data, text, text.replace(clean_text(old), clean_text(new), everywhere))

    @classmethod
    def _checked(cls, file: File, old: bytes | None, text: Text, edits: list[Replacement]) -> FileChange:
        file.check_writable()
        file.check_size(len(text.text) + sum(len(edit.text) - (edit.end - edit.start) for edit in edits))
        new = text.encode(edits)
        file.check_size(len(new))
        return cls(file, old, text, edits, new)

    def diff(self) -> str:
        return printable(unified_diff(self.file.name, self.text.text, self.edits))

    def undo_record(self, root: Path) -> bytes:
        """It is bytes because an imported history is JSON, and so can never hold a record that `take_back` obeys."""
        old = self.old or b""
        head, tail = common_ends(old, self.new)
        digests = digest(self.old), digest(self.new)
        record = _Undo(bytes(root), self.file.name, *digests, head, tail, old[head : len(old) - tail])
        packed: bytes = msgpack.packb(record)
        return packed


def take_back(root: Path, records: Iterable[bytes]) -> list[str]:
    """Restore the files, and give their names. If one has changed since, raise `ToolError` and restore none."""
    by_name: dict[str, list[_Undo]] = {}
    for undo in (_Undo(*msgpack.unpackb(record)) for record in records):
        if undo.root != bytes(root):
            raise ToolError(f"{undo.name} was edited in a workspace with another root.")
        by_name.setdefault(undo.name, []).append(undo)
    steps = []
    for name, undos in by_name.items():
        file = File.inside(root, name)
        now = file.read()
        # It may be as it was already, if a crash cut off an earlier undo.
        if digest(now) != undos[0].before:
            file.check_writable()
            steps.append((file, now, _original(now, undos)))
    for file, now, original in steps:
        file.replace(now, original)
    return sorted(file.name for file, _, _ in steps)


def _original(data: bytes | None, undos: list[_Undo]) -> bytes | None:
    for undo in reversed(undos):
        found = digest(data)
        if data is not None and found == undo.after:
            data = data[: undo.head] + undo.removed + data[len(data) - undo.tail :] if undo.before else None
        elif found != undo.before:  # A record is stored first, so a crash can leave one whose write never happened.
            raise ToolError(f"{undo.name} has changed since the agent edited it.")
    return data
