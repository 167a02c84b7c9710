"""Reading a function's type hints and docstring as a tool's description and schema."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Any

from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import UsageError

_EMPTY = inspect.Parameter.empty
_REMEMBERED = 512
_SCALARS = (type(None), bool, int, float, str)


@dataclass(frozen=True, slots=True)
class Signature:
    description: str
    schema: Schema
    context_parameter: str | None


def read_signature(function: Callable[..., Any], name: str, given_schema: JsonObject | None) -> Signature:
    """Arguments that a `partial` has fixed by keyword stay out of the schema, and so out of the model's reach."""
    source: Any = function
    fixed: set[str] = set()
    while isinstance(source, partial):
        source, fixed = source.func, fixed | source.keywords.keys()
    body = inspect.unwrap(
        source if inspect.isroutine(source) else source.__init__ if _is_class(source) else source.__call__
    )
    description, notes = _read_docstring(
        inspect.getdoc(source) or (body.__doc__ if inspect.isfunction(body) else "") or ""
    )
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    except ValueError as error:
        raise UsageError(f"the tool {name!r} has no signature to read; wrap it in a function") from error

    hints = {parameter.name: _hint(parameter, body, name, needed=given_schema is None) for parameter in parameters}
    context = next((key for key, hint in hints.items() if ToolContext in (hint, *typing.get_args(hint))), None)
    if given_schema is not None:
        return Signature(description, Schema({"type": "object", **given_schema}, _label(name)), context)
    parameters = [p.replace(annotation=hints[p.name]) for p in parameters if p.name != context]
    arguments = _Arguments(name, tuple(parameters), tuple(notes.get(p.name) for p in parameters))
    return Signature(description, arguments.schema(), context)


def _label(tool: str) -> str:
    return f"the schema of the tool {tool!r}"


@dataclass(frozen=True, slots=True)
class _Arguments:
    """All that a schema is made from. Closures and partials made anew for each agent share one, as it is slow."""

    tool: str
    parameters: tuple[inspect.Parameter, ...]
    notes: tuple[str | None, ...]

    def schema(self) -> Schema:
        if any(p.default is not _EMPTY and type(p.default) not in _SCALARS for p in self.parameters):
            return _new_schema(self)
        try:
            hash(self)
        except TypeError:  # A hint has a list or a dict in its metadata.
            return _new_schema(self)
        return _shared_schema(self, repr([(p.annotation, p.default) for p in self.parameters]))


@lru_cache(_REMEMBERED)
def _shared_schema(arguments: _Arguments, _spelling: str) -> Schema:
    """The spelling tells apart what compares equal: 1 and True, or the same choices in another order."""
    return _new_schema(arguments)


def _new_schema(arguments: _Arguments) -> Schema:
    schema = Schema(_arguments_type(arguments), _label(arguments.tool))
    schema.json.pop("title", None)
    return schema


@lru_cache(_REMEMBERED)
def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """The description, and what it says of each parameter."""
    import docstring_parser

    docstring = docstring_parser.parse(text)
    return (docstring.description or "").strip(), {entry.arg_name: entry.description for entry in docstring.params}


def _is_class(value: object) -> bool:
    return isinstance(value, type)


def _hint(parameter: inspect.Parameter, body: Any, tool: str, *, needed: bool) -> Any:
    """Resolved one at a time, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is _EMPTY:
        return Any

    def holder() -> None: ...

    holder.__annotations__ = {"hint": parameter.annotation}
    try:
        return typing.get_type_hints(holder, getattr(body, "__globals__", {}), include_extras=True)["hint"]
    except (NameError, AttributeError) as error:
        if not needed:
            return Any
        raise UsageError(
            f"the type of {parameter.name!r} in the tool {tool!r} cannot be resolved ({error}); "
            "define or import it at the top level of its module"
        ) from error


def _arguments_type(arguments: _Arguments) -> Any:
    """A TypedDict, unlike a model, takes any parameter name and validates straight to keyword arguments."""
    from pydantic import ConfigDict, Field, with_config
    from pydantic.fields import FieldInfo
    from typing_extensions import TypedDict

    fields: dict[str, Any] = {}
    tool, takes_extras = arguments.tool, False
    for parameter, note in zip(arguments.parameters, arguments.notes, strict=True):
        hint, default = parameter.annotation, parameter.default
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UsageError(
                f"tools get their arguments by keyword, but {parameter.name!r} of {tool!r} is positional-only"
            )
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            takes_extras |= parameter.kind is parameter.VAR_KEYWORD
            continue
        if note:
            hint = Annotated[hint, Field(description=note)]
        if isinstance(default, FieldInfo):
            hint = Annotated[hint, default]
        elif default is not _EMPTY:
            # Left out when the model leaves it out, so that the function's own default applies.
            hint = typing.NotRequired[
                Annotated[hint | None if default is None else hint, Field(json_schema_extra=_shown(default))]
            ]
        fields[parameter.name] = hint
    make: Any = TypedDict
    return with_config(ConfigDict(extra="allow" if takes_extras else "forbid"))(make(tool, fields))


def _shown(default: object) -> JsonObject:
    try:
        return {"default": to_plain(default, "the default")}
    except UsageError:
        return {}
