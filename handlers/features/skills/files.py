"""Reading the small text files that people keep skills, templates and definitions in."""

from __future__ import annotations

import os
from pathlib import Path

from greenroom.protocol.conversation.history import text_size
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB

MAX_FILE_BYTES = MB
_MAX_TOTAL_BYTES = 128 * MB


def to_paths(name: str, given: object) -> list[Path]:
    """One path or a list of them, each of which exists."""
    paths = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(item, str | os.PathLike) or item == "":
            raise UsageError(f"{name} is a path, or a list of paths; got {item!r:.80}")
        path = os.path.expanduser(item)
        if not os.path.exists(path):
            raise UsageError(f"{name}: there is no file or folder {path!r:.200}")
        paths.append(Path(path))
    return list({path.resolve(): path for path in paths}.values())


def entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, apart from what is hidden."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}") from error


def inside(folder: Path, relative: str) -> Path:
    """The real path of something in a folder. Neither `..` nor a link may lead out, and hidden files are refused."""
    path = Path(relative)
    if "\0" in relative or path.anchor or any(part.startswith(".") for part in path.parts):
        raise UsageError(f"{relative!r:.200} must be a relative path, no part of which starts with a dot")
    real = Path(os.path.realpath(folder / path))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise UsageError(f"{relative!r:.200} is a link that leads out of its folder")
    return real


class FileReader:
    """Reads the files of one load, within a limit on them all."""

    def __init__(self) -> None:
        self._total = 0

    @property
    def is_spent(self) -> bool:
        return self._total > _MAX_TOTAL_BYTES

    def count(self, size: int) -> None:
        self._total += size
        if self.is_spent:
            raise UsageError(f"the files together are over the limit of {_MAX_TOTAL_BYTES // MB} MB")

    def read(self, path: Path, label: str) -> str:
        self.count(0)
        text = read_text(path, label)
        self.count(text_size(text))
        return text


def read_text(path: Path, label: str) -> str:
    """The file's text with plain line ends. `label` is what errors call it."""
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise UsageError(f"{label} is not a file" if path.exists() else f"{label} does not exist")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{label} is over the limit of {MAX_FILE_BYTES} bytes")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{label} cannot be read: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"{label} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise UsageError(f"{label} is not UTF-8 text, since it holds NUL; save it as UTF-8")
    return text
