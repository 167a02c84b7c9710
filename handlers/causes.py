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

_OTHER_LOOP = ("attached to a different loop", "bound to a different event loop", "Event loop is closed")
"""How asyncio says that an object was made on another loop."""
_SHARE_THE_LOOP = (
    "it used an object of another event loop. Start the runtime with `async with greenroom.Runtime() as rt`, "
    "so that async functions run on the application's loop"
)


def summarise(error: BaseException, shown: Classes = ()) -> str:
    """The exception's type. Its message follows only if it is meant for a model, or its class is in `shown`."""
    if _is_from_another_loop(error):
        return f"{type(error).__name__}: {_SHARE_THE_LOOP}"
    return describe(error) if isinstance(error, _SHOWN + shown) else type(error).__name__


def _is_from_another_loop(error: BaseException) -> bool:
    """A driver may have wrapped asyncio's error in its own."""
    causes = (error, error.__cause__, error.__context__)
    return any(type(each) is RuntimeError and any(sign in str(each) for sign in _OTHER_LOOP) for each in causes)


def cause_for(turn: TurnView, error: Exception, shown: Classes = (), **where: str) -> str:
    """`summarise` an exception of the application's code, and give the developer its traceback in the log."""
    if _is_from_another_loop(error):
        error.add_note(_SHARE_THE_LOOP)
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
