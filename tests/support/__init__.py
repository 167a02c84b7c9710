"""What tests of every subject share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PATIENCE = 30  # Seconds. Only a failing test waits this long.


def wait_until(condition):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return value


def missing(what):
    """A program that a test needs is not installed: a skip on a developer's machine, a failure in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def run_python(source, *arguments, **options):
    """What a program prints, in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 2, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def said(agent):
    """The history as (role, content) pairs."""
    return [(message["role"], message["content"]) for message in agent.history()]
