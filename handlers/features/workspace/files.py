"""The files under a root, as bytes."""

from __future__ import annotations

import hashlib
import os
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import ToolError
from greenroom.protocol.limits import MB

MAX_FILE_MB = 20
_replacing = threading.Lock()


def digest(data: bytes | None) -> str:
    """Stands for a file's contents. That of a missing file is empty."""
    return "" if data is None else hashlib.sha256(data).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class File:
    """A place inside the root, where there may be no file yet."""

    path: Path
    """With every link followed."""
    name: str
    """Its path from the root."""

    @classmethod
    def inside(cls, root: Path, given: str) -> File:
        try:
            path = Path(os.path.realpath(root / given))
            # At a loop of links, `realpath` gives up and leaves the links after it unfollowed.
            is_real = os.path.realpath(path) == str(path)
        except (OSError, ValueError):
            is_real = False
        if not is_real:
            raise ToolError(f"{given!r:.200} is not a valid path.")
        if not path.is_relative_to(root):
            raise ToolError(f"{given!r:.200} is outside the workspace.")
        return cls(path, clean_text(path.relative_to(root).as_posix()))

    def read(self) -> bytes | None:
        """`None` if there is no such file."""
        with self._explained("read"), suppress(FileNotFoundError):
            status = self.path.stat()
            if stat.S_ISDIR(status.st_mode):
                raise ToolError(f"{self.name} is a folder. List it with find_files.")
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{self.name} is not a regular file.")
            self.check_size(status.st_size)
            return self.path.read_bytes()
        return None

    def check_size(self, size: int) -> None:
        if size > MAX_FILE_MB * MB:
            raise ToolError(f"{self.name} is over the limit of {MAX_FILE_MB} MB. Use search_files or shell.")

    def check_writable(self) -> None:
        # Git runs what its hooks and settings name, so a write there would be a command that nobody approved.
        if ".git" in self.name.lower().split("/"):
            raise ToolError(f"{self.name} is one of git's own files. Use git, through shell.")
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise ToolError(f"{self.name} is read-only.")

    def replace(self, old: bytes | None, new: bytes | None) -> None:
        """Change the contents in one step, if they are still `old`. `None` stands for no file."""
        draft = self.path.with_name(f".greenroom-{secrets.token_hex(8)}")
        with self._explained("written"):
            try:
                if new is not None:
                    self._write_draft(draft, new, None if old is None else self.path.stat())
                with _replacing:
                    if self.read() != old:
                        raise self.changed()
                    if new is None:
                        self.path.unlink()
                    else:
                        os.replace(draft, self.path)
            finally:
                with suppress(OSError):
                    draft.unlink()

    def changed(self) -> ToolError:
        return ToolError(f"{self.name} has changed since it was read. Read it again first.")

    def _write_draft(self, draft: Path, data: bytes, like: os.stat_result | None) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o666 if like is None else 0o600  # A private file's text is never open to others, even for a moment.
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if like is not None:
            if hasattr(os, "chown"):
                for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
                    with suppress(OSError):  # Only root may give a file away.
                        os.chown(draft, owner, group)
            os.chmod(draft, stat.S_IMODE(like.st_mode))

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ToolError(f"{self.name:.200} cannot be {verb}: {error.strerror}.") from error
