"""Every error that Greenroom raises, grouped by what a caller would catch."""

from __future__ import annotations

from typing import ClassVar


class Error(Exception):
    """The base of every Greenroom error."""

    _kinds: ClassVar[dict[str, type[Error]]] = {}

    def __init_subclass__(cls) -> None:
        Error._kinds.setdefault(cls.__name__, cls)


def flatten(error: Error) -> list[str]:
    """An error as plain data: its kind and its message."""
    return [type(error).__name__, describe(error, kind=False)]


def to_stored(error: Error) -> list[str]:
    """The same, for the store."""
    return [type(error).__name__, describe(Error(unquoted(str(error), error)), kind=False)]


def unquoted(text: str, error: BaseException) -> str:
    """Words about an error, with only the type of the exception that caused it, whose message may hold a key."""
    cause = None if isinstance(error, ToolError) else error.__cause__  # That one has only what is meant for a model.
    while isinstance(cause, Error):
        cause = cause.__cause__
    return text if cause is None else text.replace(describe(cause), type(cause).__name__)


def rebuild(kind: str, message: str) -> Error:
    """The reverse of `flatten`."""
    return Error._kinds.get(kind, Error)(message)


def describe(error: BaseException, *, kind: bool = True) -> str:
    """An exception in a few words that are safe to store: no traceback, no broken characters."""
    try:
        message = str(error)[:4000].encode(errors="replace").decode()
    except Exception:  # Its class is the application's.
        message = ""
    return f"{type(error).__name__}: {message}".removesuffix(": ") if kind else message


class UsageError(Error, ValueError, TypeError):
    """A call or an option was wrong. Nothing was changed."""


class Timeout(Error, TimeoutError):
    """The caller's own time limit passed."""


class Deadlock(Error):
    """The call would wait for itself, so it was refused."""


class AgentNotFound(Error, LookupError):
    """No agent has this name, or this process lacks the agent's code."""


class AgentExists(Error):
    """The name is taken."""


class AgentStopped(Error):
    """The agent was stopped, or its runtime was closed."""


class AgentCrashed(Error):
    """The actor failed unexpectedly. Its supervisor rebuilds it from the journal."""


class LimitExceeded(Error):
    """One of the agent's `Limits` was reached."""


class MailboxFull(LimitExceeded):
    """Too many messages are waiting for this agent. This one was not accepted."""


class TooDeep(LimitExceeded):
    """Sub-agents were nested past `Limits.depth`. It ends the turn of every agent above, or each might try again."""


class ScriptError(Error):
    """A script threw, or asked for something that it cannot have."""


class ToolError(Error):
    """A tool failed. Raise it from a tool to give the model exactly this message."""


class OutcomeUnknown(ToolError):
    """A call began and was cut off, so it may or may not have had its effect."""


class Refused(Error):
    """Raise it from a guard to stop a message or a reply. The turn fails with it, and the caller gets its message."""


class NodeError(Error):
    """A graph's node failed. The message names it."""


class StoreError(Error):
    """The store could not be read or written."""

    accepted: bool | None = None
    """For the sender of a message: whether it is stored, and so will run. `None` if that is not known."""


class RecoveryError(Error):
    """An open turn cannot be continued, most often because the code that it needs has changed."""


class QuestionNotFound(Error, LookupError):
    """The agent has no question with this id."""


class AlreadyDecided(Error):
    """The question was settled before this answer came. The message says how, and by whom."""


class ModelError(Error):
    """The model gave no usable reply."""

    status: int | None = None
    """The HTTP status, if a server gave one."""
    refusal: ModelError | None = None
    """With `Fallback`, an earlier model's refusal of the same prompt."""


class RateLimitError(ModelError):
    """The provider's rate limit or quota was reached."""


class AuthenticationError(ModelError):
    """The key is missing or was refused."""


class NetworkError(ModelError):
    """The provider could not be reached, or its reply stalled or was cut short."""


class UnknownModel(ModelError):
    """The provider has no model of this name."""


class InvalidRequest(ModelError):
    """The provider refused the request itself, so sending it again cannot help."""


class ContextOverflow(InvalidRequest):
    """The prompt does not fit the model's context window."""


class OutputError(ModelError):
    """The model kept giving answers that do not match `output`."""
