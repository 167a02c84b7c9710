"""The Python files under a project's root."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from greenroom.protocol.errors import ToolError
from greenroom.protocol.limits import MB

SUFFIXES = (".py", ".pyi")
_MAX_FILE_MB = 1
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path
    name: str
    """Its path from the root."""
    text: str


def read_sources(root: Path, path: str, skipped: list[str]) -> Iterator[SourceFile]:
    """The file, or those in the folder. One that cannot be read is added to `skipped`, with the reason."""
    start = Path(os.path.realpath(root / path.replace("\0", "?")))
    if not start.is_relative_to(root):
        raise ToolError(f"The path {path!r:.200} is outside the project.")
    if not (os.path.isdir(start) or (os.path.isfile(start) and start.suffix in SUFFIXES)):
        raise ToolError(f"The project has no folder or Python file {path!r:.200}.")
    for file in _walk(start) if start.is_dir() else [start]:
        name = file.relative_to(root).as_posix()
        try:
            if file.stat().st_size > _MAX_FILE_MB * MB:
                skipped.append(f"{name} (over {_MAX_FILE_MB} MB)")
            else:
                yield SourceFile(file, name, file.read_bytes().decode())
        except UnicodeDecodeError:
            skipped.append(f"{name} (not UTF-8)")
        except OSError as error:
            skipped.append(f"{name} ({error.strerror})")


def write_sources(changes: list[tuple[SourceFile, str]]) -> None:
    """Every new text is on disk before any file is replaced, so a full disk or a read-only file changes nothing."""
    drafts: list[str] = []
    replaced: list[str] = []
    try:
        for source, text in changes:
            if not os.access(source.path, os.W_OK):
                raise ToolError(f"{source.name} is read-only. No file was changed.")
            descriptor, draft = tempfile.mkstemp(dir=source.path.parent, prefix=".greenroom-")
            drafts.append(draft)
            with open(descriptor, "wb") as file:
                file.write(text.encode())
            shutil.copymode(source.path, draft)
        for source, _ in changes:
            if source.path.read_bytes() != source.text.encode():
                raise ToolError(f"{source.name} was edited in the meantime. No file was changed.")
        for (source, _), draft in zip(changes, drafts, strict=True):
            os.replace(draft, source.path)
            replaced.append(source.name)
    except OSError as error:
        raise ToolError(f"Writing failed: {error}. Files changed: {', '.join(replaced) or 'none'}.") from error
    finally:
        for draft in drafts[len(replaced) :]:
            os.unlink(draft)


def _walk(start: Path) -> Iterator[Path]:
    """Links are not followed, since they may lead out of the project."""
    for folder, folders, files in os.walk(start):
        folders[:] = sorted(name for name in folders if _holds_source(Path(folder, name)))
        for file in (Path(folder, name) for name in sorted(files) if name.endswith(SUFFIXES)):
            if not file.is_symlink() and file.is_file():
                yield file


def _holds_source(folder: Path) -> bool:
    return not (folder.name.startswith(".") or folder.name in _NOT_SOURCE or os.path.exists(folder / "pyvenv.cfg"))
