"""What a worker gives up before it reads a script, in case one breaks out of QuickJS."""

from __future__ import annotations

import errno
import signal
import sys
from collections.abc import Callable
from importlib import import_module

_PR_SET_PDEATHSIG = 1
_SYSTEM_CALLS = (
    "read", "write", "exit", "exit_group", "futex", "getrandom", "restart_syscall",
    "brk", "mmap", "mmap2", "munmap", "mremap", "mprotect", "madvise",
    "clock_gettime", "clock_gettime64", "gettimeofday", "setitimer", "rt_sigprocmask", "rt_sigreturn",
)  # fmt: skip


def harden(address_space: int | None) -> dict[str, str | None]:
    """Apply every measure that this system has. Gives each one's name, with `None` or the reason that it is missing.

    Afterwards, nothing can be imported.
    """
    # The binding cannot be imported under the resource limits, and they cannot be set under the filter.
    no_binding = _attempt(_import_binding)
    return {
        "parent-death signal": _attempt(_die_with_parent),
        "resource limits": _attempt(lambda: _limit_resources(address_space)),
        "seccomp": no_binding or _attempt(_filter_system_calls),
    }


def _attempt(measure: Callable[[], None]) -> str | None:
    try:
        measure()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _import_binding() -> None:
    _require_linux()
    import_module("pyseccomp")


def _require_linux() -> None:
    if sys.platform != "linux":
        raise OSError("it needs Linux")


def _die_with_parent() -> None:
    """An idle worker ends when its input does. This also ends one that is busy."""
    _require_linux()
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _limit_resources(address_space: int | None) -> None:
    import resource

    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE):
        resource.setrlimit(limit, (0, 0))
    inherited, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space is not None and not 0 <= inherited < address_space:
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))


def _filter_system_calls() -> None:
    """Allow computing, and the pipes that are already open. Files, sockets, processes and signals are refused."""
    pyseccomp = import_module("pyseccomp")
    rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in _SYSTEM_CALLS:
        rules.add_rule(pyseccomp.ALLOW, name)
    rules.load()
