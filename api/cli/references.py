"""Finding what `MODULE:NAME` on the command line refers to."""

from __future__ import annotations

import os
import pkgutil
import sys

from greenroom.protocol.errors import UsageError, describe


def import_reference(reference: str) -> object:
    """The current folder is searched first."""
    if sys.path[:1] != [os.getcwd()]:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise UsageError(f"{reference} cannot be imported: {describe(error)}") from error
