"""`python -I -S tether.py HOST_PID COMMAND...` runs the command, and ends all that it started when it or the host ends.

A parent-death signal would need Linux, and would miss the grandchildren of a launcher such as `npx`.
"""

import os
import signal
import sys
import threading
import time

_LOOK_SECONDS = 0.25
_GRACE_SECONDS = 1


def main() -> None:
    host, *command = sys.argv[1:]
    if os.getpgrp() != os.getpid():
        sys.exit("the tether must lead a process group of its own")
    for number in (signal.SIGINT, signal.SIGTERM):  # Sent to the group, these are meant for the command.
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawn(command[0], command, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")
    os.close(0)
    os.close(1)
    threading.Thread(target=_watch, args=(int(host),), daemon=True).start()
    os.waitpid(child, 0)
    os.killpg(os.getpid(), signal.SIGKILL)


def _watch(host: int) -> None:
    while os.getppid() == host:
        time.sleep(_LOOK_SECONDS)
    os.killpg(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
