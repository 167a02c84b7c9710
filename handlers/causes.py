"""What a model or a script is told of an exception. A model can be made to repeat anything, so that is very little."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from greenroom.handlers.effect import TurnView
from greenroom.protocol.errors import (
    Deadlock,
    Error,
    LimitExceeded,
    RecoveryError,
    ScriptError,
    StoreError,
    ToolError,
    describe,
    rebuild,
)
from greenroom.protocol.log import INFO, WARNING, log

Classes = tuple[type[Exception], ...]

_SHOWN: Classes = (ToolError, LimitExceeded, Deadlock)
"""A `ToolError` is written for the model, and the others hold only the runtime's own words."""


def summarise(error: BaseException, shown: Classes = ()) -> str:
    """The exception's type. Its message follows only if it is meant for a model, or its class is in `shown`."""
    return describe(error) if isinstance(error, _SHOWN + shown) else type(error).__name__


def cause_for(turn: TurnView, error: Exception, shown: Classes = (), **where: str) -> str:
    """`summarise` an exception of the application's code, and give the developer its traceback in the log."""
    log(
        INFO if isinstance(error, shown) else WARNING,
        "function raised",
        agent=turn.agent,
        turn=turn.id,
        **where,
        exc_info=error,
    )
    return summarise(error, shown)


@contextmanager
def withholding(turn: TurnView) -> Iterator[None]:
    """Around a script's request. An error such as middleware's quotes the application's, so it loses its text."""
    try:
        yield
    except (ScriptError, RecoveryError, StoreError):  # The last two end the turn, and no script sees them.
        raise
    except Error as error:
        if isinstance(error, _SHOWN):
            raise
        raise rebuild(type(error).__name__, cause_for(turn, error)) from error
