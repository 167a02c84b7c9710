"""The `greenroom` command, on SQLite. Given a store and a size, each returns the timer of a whole process."""

import resource
import subprocess
import sys

from timing import Timer, conversation

import greenroom


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(store, *words, lines=""):
    command = [sys.executable, "-m", "greenroom", *words, "--store", store]
    with Timer(children_cpu) as timer:
        subprocess.run(command, input=lines.encode(), stdout=subprocess.DEVNULL, check=True)
    return timer


def chat_lines(store, size):
    return run(store, "chat", lines="Hello\n" * size)


def chat_text(store, size):
    return run(store, "chat", lines="Grüße 世界 🎭" * (size // 10) + "\n")


def history(store, size):
    with greenroom.Runtime(store) as rt:
        rt.spawn("a").set_history(conversation(size))
    return run(store, "history", "a")


COMMANDS = {
    "lines into `greenroom chat`": (chat_lines, 50, 500),
    "characters of non-ASCII into `greenroom chat`": (chat_text, 50_000, 500_000),
    "messages out of `greenroom history`": (history, 1000, 10_000),
}
