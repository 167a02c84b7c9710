"""What is wrong with a definition, and where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from greenroom.protocol.errors import UsageError

_SHOWN = 20


class DefinitionError(UsageError):
    """A definition is wrong. `source` names its file, and `field` the field, if the fault lies in one.

    When several are wrong, the message covers them all, and `errors` has one error for each.
    """

    source = ""
    field = ""
    _others: Sequence[DefinitionError] = ()

    @property
    def errors(self) -> list[DefinitionError]:
        return list(self._others or [self])


def wrong(source: str, field: str, reason: str) -> DefinitionError:
    error = DefinitionError(": ".join(filter(None, (source, field, reason))))
    error.source, error.field = source, field
    return error


def combined(errors: Sequence[DefinitionError]) -> DefinitionError:
    if len(errors) == 1:
        return errors[0]
    lines = [f"{len(errors)} definitions are wrong, so no agent was started:", *map(str, errors[:_SHOWN])]
    error = DefinitionError("\n  ".join(lines))
    error._others = errors
    return error


@contextmanager
def blame(source: str, field: str = "") -> Iterator[None]:
    """Give a place to the errors that have none."""
    try:
        yield
    except DefinitionError:
        raise
    except UsageError as error:
        raise wrong(source, field, str(error)) from error
