"""Errors as HTTP answers. They never hold a traceback."""

from __future__ import annotations

from http import HTTPStatus

from greenroom.protocol import errors
from greenroom.protocol.data import Record
from greenroom.protocol.log import ERROR, log

_STATUSES: dict[type[Exception], int] = {
    errors.UsageError: 400,
    errors.ContextOverflow: 400,
    errors.AgentNotFound: 404,
    errors.QuestionNotFound: 404,
    errors.AlreadyDecided: 409,
    errors.Error: 422,
    errors.MailboxFull: 429,
    errors.AgentCrashed: 500,
    errors.ModelError: 502,
    errors.AgentStopped: 503,
    errors.StoreError: 503,
}
_FOR_THE_LOG = errors.AgentCrashed, errors.StoreError, errors.AuthenticationError
"""Their messages describe the server's insides."""
_OF_THE_REQUEST = errors.UsageError, errors.AgentNotFound, errors.QuestionNotFound, errors.AlreadyDecided
"""Until a turn runs, their messages are about what the caller sent."""


class HttpError(Exception):
    """The server itself will not, or cannot, do what was asked."""

    def __init__(self, status: int, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind or HTTPStatus(status).phrase.replace(" ", "")


class Problem(Record, frozen=True):
    type: str
    message: str


class Failure(Record, frozen=True):
    """The body of every error."""

    error: Problem


def explain(error: Exception, *, is_operator: bool, has_run: bool = True) -> tuple[int, Problem]:
    """The status for an error, and what the client may know of it. What it may not know is logged."""
    if isinstance(error, HttpError):
        return error.status, Problem(error.kind, errors.describe(error, kind=False))
    status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
    if isinstance(error, errors.Error) and not isinstance(error, _FOR_THE_LOG):
        is_callers = not has_run and isinstance(error, _OF_THE_REQUEST) and error.__cause__ is None
        if is_operator or is_callers or isinstance(error, errors.LimitExceeded | errors.Refused):
            return status, Problem(*errors.flatten(error))
    log(ERROR, "request failed", exc_info=error)
    kind = type(error).__name__ if isinstance(error, errors.Error) else "InternalError"
    return status, Problem(kind, "the request failed; the server's log says why")
