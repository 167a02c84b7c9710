"""Heavy dependencies are extras, imported on use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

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
