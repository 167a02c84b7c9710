"""Child processes that do not outlive the host, and do not inherit its keys."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from greenroom.protocol.errors import UsageError

_INHERITED = (
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    "APPDATA", "PATHEXT", "SYSTEMROOT", "TEMP", "USERPROFILE",
)  # fmt: skip


def tethered(command: Sequence[str], report: int | None = None) -> list[str]:
    """The command under a parent that ends it when this process ends, or on SIGHUP. Start it in a new session.

    Given the descriptor `report`, the parent writes the command's exit code there, and on Linux it also ends the
    processes that have left the session.
    """
    if sys.platform == "win32":
        return list(command)
    tether = str(Path(__file__).with_name("tether.py"))
    return [sys.executable, "-I", "-S", tether, str(os.getpid()), "" if report is None else str(report), *command]


def environment(added: Mapping[str, str] | None) -> dict[str, str]:
    """What any program needs of the host's environment, and what the user has added."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | texts_by_name("env", added)


def texts_by_name(option: str, given: Mapping[str, str] | None) -> dict[str, str]:
    """A checked copy. The values may be keys, so no error quotes one."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{option} is a dict of name to text; got {type(given).__name__}")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, str)) or "\0" in name + value:
            raise UsageError(f"{option}[{name!r:.80}] must be text without NUL; got {type(value).__name__}")
    return dict(given or {})


def existing_folder(option: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(given):
        raise UsageError(f"{option} must be a folder that exists; got {given!r:.200}")
    return Path(given).resolve()


def find_program(program: str, folder: Path, env: Mapping[str, str]) -> str:
    """Its full path. Links are kept, since a virtual environment's interpreter is one."""
    found = shutil.which(folder / program if os.path.dirname(program) else program, path=env.get("PATH"))
    if found is None:
        raise UsageError(f"the program {program!r:.200} was not found; install it, or give its full path")
    return os.path.abspath(found)
