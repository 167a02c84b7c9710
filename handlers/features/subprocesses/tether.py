"""`tether.py HOST_PID REPORT_FD COMMAND...` runs the command, and ends all that it started when it or the host ends.

A parent-death signal would need Linux, and would miss the grandchildren of a launcher such as `npx`.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

_LOOK_SECONDS = 0.25
_GRACE_SECONDS = 1
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    host, report, *command = sys.argv[1:]
    if os.getpgrp() != os.getpid():
        sys.exit("the tether must lead a process group of its own")
    for number in (signal.SIGINT, signal.SIGTERM):  # Sent to the group, these are meant for the command.
        signal.signal(number, lambda *_: None)
    told_to_stop = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: told_to_stop.set())
    adopts = bool(report) and sys.platform == "linux"
    if report:
        os.set_inheritable(int(report), False)
    if adopts:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A daemon becomes our child, and not init's.
    try:
        child = os.posix_spawn(command[0], command, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")
    os.close(0)
    os.close(1)
    threading.Thread(target=_watch, args=(int(host), told_to_stop, adopts), daemon=True).start()
    with suppress(OSError):  # The watcher may take the last child first, and the host may be gone.
        while (ended := os.wait())[0] != child:
            pass
        if report:
            os.write(int(report), b"%d" % os.waitstatus_to_exitcode(ended[1]))
    _end(adopts)


def _watch(host: int, told_to_stop: threading.Event, adopts: bool) -> None:
    while os.getppid() == host and not told_to_stop.wait(_LOOK_SECONDS):
        pass
    os.killpg(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _end(adopts)


def _end(adopts: bool) -> None:
    # Each killed child leaves its own children to us, for the next round.
    while adopts and (killed := [pid for pid in _children() if _kill(pid)]):
        for pid in killed:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
    os.killpg(os.getpid(), signal.SIGKILL)


def _children() -> list[int]:
    found = []
    with suppress(OSError):
        os.waitpid(-1, os.WNOHANG)  # It raises if there is no child, which spares the usual case the search.
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
    return found


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:
        return False
    except ProcessLookupError:
        pass
    return True


if __name__ == "__main__":
    main()
