"""What a command works on: agents from definitions, or an application's own runtime."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, redirect_stdout
from pathlib import Path

from greenroom.cli.references import import_reference
from greenroom.cli.storage import add_store_argument, open_runtime
from greenroom.protocol.errors import UsageError
from greenroom.runtime import Runtime, all_read_only


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a file or folder of definitions, or MODULE:RUNTIME")
    add_store_argument(parser)


def import_target(arguments: argparse.Namespace) -> Runtime | None:
    """The runtime that the target names, or `None` if it is definitions. Call it before any event loop runs."""
    target = arguments.target
    if os.path.exists(target):
        return None
    if not re.fullmatch(r"[\w.]+:[\w.]+", target):
        raise UsageError(f"{target!r} is not a file or a folder, nor MODULE:RUNTIME")
    if arguments.store is not None:
        raise UsageError(f"--store is for definitions; {target} has a store of its own")
    with redirect_stdout(sys.stderr):  # Standard output may be a protocol's.
        found = import_reference(target)
    if not isinstance(found, Runtime):
        raise UsageError(f"{target} is not a greenroom.Runtime; got {type(found).__name__}")
    return found


@asynccontextmanager
async def open_target(arguments: argparse.Namespace, imported: Runtime | None) -> AsyncIterator[Runtime]:
    """The runtime, with its agents started. It is closed afterwards."""
    async with imported or open_runtime(arguments.store, create=True) as runtime:
        if imported is None:
            await runtime.aio.load(Path(arguments.target))
        yield runtime


@contextmanager
def read_target(arguments: argparse.Namespace) -> Iterator[Runtime]:
    """The same, read-only. So is every runtime that importing the target makes, or it would take up open turns."""
    entered = all_read_only.set(True)
    try:
        imported = import_target(arguments)
    finally:
        all_read_only.reset(entered)
    with imported or open_runtime(arguments.store, create=False, read_only=True) as runtime:
        if imported is None:
            runtime.load(Path(arguments.target))
        yield runtime
