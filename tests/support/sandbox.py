"""Runaway scripts, and the worker processes of a test's own runtime."""

import os
from contextlib import suppress

import psutil

RUNAWAYS = {
    "a loop": "for (;;) {}",
    "a loop in a nested function": "[1].forEach(() => { (function inner() { for (;;) {} })(); })",
    "a chain of jobs": "while (1) await 0",
    "promises that swallow the interrupt": "for (;;) new Promise(() => { for (;;) {} })",
    "join": 'new Array(2 ** 32 - 1).join("")',
    "sort": "new Array(2 ** 32 - 1).sort()",
    "repeat": 'for (;;) "ab".repeat(5e6)',
    "indexOf": '"a".repeat(4e6).indexOf("a".repeat(2e6) + "b")',
    "a huge BigInt": "for (;;) (7n ** 300000n).toString()",
    "a regular expression": '/^(a+)+$/.test("a".repeat(60) + "b")',
    "a looping toString": "throw Object.assign(new Error(), { toString() { for (;;) {} } })",
    "a looping toJSON": "return { toJSON() { for (;;) {} } }",
}


def workers_of(pid=None):
    """The living workers that a process has started."""
    found = set()
    for child in psutil.Process(pid or os.getpid()).children():
        with suppress(psutil.Error):
            if any(argument.endswith("boot.py") for argument in child.cmdline()):
                found.add(child)
    return found


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
