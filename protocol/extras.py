"""Heavy dependencies are imported on use, and the heaviest are extras."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from greenroom.protocol.errors import UsageError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put this around the import of an extra's packages, so that a missing one says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs the package {error.name!r}; install the {extra!r} extra, as in: pip install '.[{extra}]'"
        ) from error


def import_on_use(name: str) -> ModuleType:
    """Import a large module. All that it makes will last, so the garbage collector waits until it is done."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.enable()
