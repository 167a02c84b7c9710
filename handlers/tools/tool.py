"""A tool, and the decorator that gives a function its settings."""

from __future__ import annotations

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Any, Literal, TypeVar, overload

from greenroom.handlers.causes import Classes
from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.effect import Effect
from greenroom.handlers.invocation import check_seconds, invoke
from greenroom.handlers.options import Options, ToolSource
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.lazy import reading_result
from greenroom.handlers.tools.signature import Signature, read_signature
from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.data import JsonObject, clean_text, encode
from greenroom.protocol.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS = "_greenroom_settings"
_SIGNATURE = "_greenroom_signature"
_AGENT_DEFAULT = -1.0


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How the host treats calls of a tool. `tool` explains each field."""

    approval: bool | Callable[[JsonObject], Any] = False
    expires: float | None = None
    on_expiry: Literal["continue", "halt"] = "continue"
    idempotent: bool = False
    timeout: float | None = _AGENT_DEFAULT
    ends_turn: bool = False
    show_errors: Classes = ()
    background: bool = False

    def __post_init__(self) -> None:
        check_seconds("expires", self.expires)
        if self.timeout != _AGENT_DEFAULT:
            check_seconds("timeout", self.timeout)
        if not (isinstance(self.approval, bool) or callable(self.approval)):
            raise UsageError(f"approval is True, False or a function of the arguments; got {self.approval!r:.40}")
        if self.on_expiry not in ("continue", "halt"):
            raise UsageError(f"on_expiry is 'continue' or 'halt'; got {self.on_expiry!r:.40}")
        if type(self.background) is not bool:
            raise UsageError(f"background is True or False; got {self.background!r:.40}")
        if self.background and self.ends_turn:
            raise UsageError("a background tool's result comes after its turn, so it cannot have ends_turn")
        given: Any = self.show_errors
        classes = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
            raise UsageError(f"show_errors is a class of exception, or a list of them; got {given!r:.80}")
        object.__setattr__(self, "show_errors", classes)

    @property
    def has_timeout(self) -> bool:
        """Whether `timeout` was given, if only as `None`."""
        return self.timeout != _AGENT_DEFAULT

    def seconds(self, effect: Effect) -> float | None:
        if self.timeout != _AGENT_DEFAULT:
            return self.timeout
        return None if self.background else effect.options.limits.tool_seconds


class Tool(ABC):
    """Something that a model can call. Validation, approval and events happen before and around `run`."""

    only_calls_tools = False
    """True for a tool such as `run_js`, whose work is other tool calls. Budgets count those, and not it."""

    stays_inside = False
    """True for a tool such as `run_js`, which reaches the world only by other calls. So a replay runs it."""

    asks_an_agent = False
    """True for a sub-agent. Its policy is `idempotent` since a crash only means asking again, but a new call is not."""

    yields_name = False
    """True if the user did not choose its name, so that a clash renames it and is no error."""

    behind: Mapping[str, Tool] | None = None
    """The tools that this one stands for. Its call, `{"name", "arguments"}`, becomes a call of the one it names."""

    def __init__(self, name: str, description: str, schema: Schema, policy: Policy) -> None:
        if not isinstance(name, str) or not is_identifier(name):
            raise UsageError(
                f"a tool's name is 1 to 64 letters, digits, _ or -; got {name!r:.80}. "
                "Name it with tools={'name': function} or @greenroom.tool(name=...)"
            )
        self.name = name
        self.schema = schema
        self.policy = policy
        self.spec = {"name": name, "description": clean_text(description), "parameters": schema.json}

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the schema does, so that an old approval never covers a different tool."""
        return hashlib.sha256(encode(_without_prose(self.schema.json))).hexdigest()[:16]

    def reaches(self) -> Sequence[Options | ToolSource]:
        """The agents and the toolboxes whose tools a call of this one may lead to."""
        return ()

    @abstractmethod
    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        """Do the work. As with any handler, this runs again after a crash; `invoke` makes that safe."""


@dataclass(frozen=True)
class _Settings:
    name: str | None = None
    description: str | None = None
    parameters: JsonObject | None = None
    policy: Policy = field(default_factory=Policy)


_PLAIN = _Settings()


class FunctionTool(Tool):
    """A function, a method or a callable object."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function):
            raise UsageError(f"a tool is a function, a callable object or a tool set; got {function!r:.80}")
        source, settings = _find_settings(function)
        name = name or settings.name or getattr(source, "__name__", type(source).__name__)
        if inspect.isasyncgenfunction(source):
            raise UsageError(
                f"the tool {name!r} is an async generator; return a value, and report progress by update()"
            )
        signature = _signature(function, name, settings)
        super().__init__(name, settings.description or signature.description, signature.schema, settings.policy)
        self._function = function
        self._bind = signature.bind
        self._context_parameter = signature.context_parameter
        self._is_async = is_async(function)
        self._fixed = function.keywords.keys() if isinstance(function, partial) else ()

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        for name in self._fixed:  # Through `**kwargs`, the model could otherwise replace them.
            arguments.pop(name, None)
        context = None
        if self._context_parameter is not None:
            context = arguments[self._context_parameter] = ToolContext(effect, self.name)
        policy = self.policy
        try:
            return await invoke(
                effect,
                reading_result(effect, self._bind(self._function, arguments), on_loop=self._is_async),
                on_loop=self._is_async,
                timeout=policy.seconds(effect),
                idempotent=policy.idempotent,
            )
        except BaseException:
            if context is not None:
                context.cancelled.set()
            raise


@overload
def tool(function: F, /, **settings: Any) -> F: ...
@overload
def tool(**settings: Any) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: JsonObject | None = None,
    **policy: Any,
) -> Any:
    """Give a tool its settings. The result is called just like the function.

    Args:
        name: Instead of the function's name.
        description: Instead of its docstring.
        parameters: A JSON Schema, instead of its type hints.
        approval: `True` if a person must approve each call, or a function of the arguments dict that says so.
        expires: Seconds after which a request for approval lapses.
        on_expiry: Whether the model is told (`"continue"`) or the turn is cancelled (`"halt"`).
        idempotent: A call that a crash cut off may run again, with the same `ToolContext.call_id`.
        timeout: Seconds for one call, or `None` for no limit. The default is `Limits.tool_seconds`.
        ends_turn: The tool's result is the turn's reply, with no further model call.
        background: The model is told at once that the call has begun, and gets its result later, as a message.
            It has no default timeout.
        show_errors: Classes of exception whose message the model may read. Of any other, it gets only the type.
    """
    if unknown := policy.keys() - Policy.__dataclass_fields__.keys():
        raise UsageError(f"greenroom.tool has no setting {min(unknown)!r}")
    Policy(**policy)  # A bad value is reported here, where it was written.
    given = {"name": name, "description": description, "parameters": parameters}

    def decorate(plain: Any) -> Any:
        if not callable(plain):
            raise UsageError(
                f"greenroom.tool decorates a function, and takes its settings by keyword; got {plain!r:.40}"
            )
        # Decorating again adds to the earlier settings, so that renaming a tool cannot drop its approval.
        earlier = _find_settings(plain)[1]
        changes: JsonObject = {key: value for key, value in given.items() if value is not None}
        decorated = _twin(plain)
        setattr(decorated, _SETTINGS, replace(earlier, policy=replace(earlier.policy, **policy), **changes))
        return decorated

    return decorate if function is None else decorate(function)


def policy_of(function: Callable[..., Any]) -> Policy:
    """What `tool` has said of a function, or else the defaults."""
    return _find_settings(function)[1].policy


def _find_settings(function: Any) -> tuple[Any, _Settings]:
    """The function inside any partials, and its settings."""
    while isinstance(function, partial) and not hasattr(function, _SETTINGS):
        function = function.func
    return function, getattr(function, _SETTINGS, None) or getattr(function.__call__, _SETTINGS, _PLAIN)


def _twin(function: Any) -> Any:
    """An equal callable to hang settings on, so that one function can be a tool twice, with different ones."""
    if not inspect.isfunction(function):
        twin: Any = partial(function)
        twin.__name__ = getattr(
            function, "__name__", getattr(getattr(function, "func", None), "__name__", type(function).__name__)
        )
        return twin
    twin = type(function)(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return wraps(function)(twin)


def _signature(function: Callable[..., Any], name: str, settings: _Settings) -> Signature:
    """Building a validator takes about a millisecond, so it is kept on the function for the next agent."""
    owner = getattr(function, "__func__", function)
    key = (owner, inspect.ismethod(function))  # `functools.wraps` copies the attribute to other functions.
    if not inspect.isfunction(owner):
        return read_signature(function, name, settings.parameters)
    kept: tuple[object, Signature] | None = owner.__dict__.get(_SIGNATURE)
    if kept is None or kept[0] != key:
        kept = owner.__dict__[_SIGNATURE] = key, read_signature(function, name, settings.parameters)
    return kept[1]


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    prose = [key for key in ("description", "title") if isinstance(schema.get(key), str)]
    return {key: _without_prose(schema[key]) for key in sorted(schema) if key not in prose}
