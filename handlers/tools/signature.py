"""Reading a function's type hints and docstring as a tool's description and schema."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import UsageError

_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class Signature:
    description: str
    schema: Schema
    context_parameter: str | None


def read_signature(function: Callable[..., Any], name: str, given_schema: JsonObject | None) -> Signature:
    """Arguments that a `partial` has fixed by keyword stay out of the schema, and so out of the model's reach."""
    import docstring_parser

    source: Any = function
    fixed: set[str] = set()
    while isinstance(source, partial):
        source, fixed = source.func, fixed | source.keywords.keys()
    body = inspect.unwrap(
        source if inspect.isroutine(source) else source.__init__ if _is_class(source) else source.__call__
    )
    docstring = docstring_parser.parse(
        inspect.getdoc(source) or (body.__doc__ if inspect.isfunction(body) else "") or ""
    )
    description = (docstring.description or "").strip()
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    except ValueError as error:
        raise UsageError(f"the tool {name!r} has no signature to read; wrap it in a function") from error

    hints = {parameter.name: _hint(parameter, body, name, needed=given_schema is None) for parameter in parameters}
    context = next((key for key, hint in hints.items() if ToolContext in (hint, *typing.get_args(hint))), None)
    label = f"the schema of the tool {name!r}"
    if given_schema is not None:
        return Signature(description, Schema({"type": "object", **given_schema}, label), context)
    notes = {entry.arg_name: entry.description for entry in docstring.params}
    parameters = [parameter for parameter in parameters if parameter.name != context]
    schema = Schema(_arguments_type(name, parameters, hints, notes), label)
    schema.json.pop("title", None)
    return Signature(description, schema, context)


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


def _arguments_type(
    tool: str, parameters: list[inspect.Parameter], hints: dict[str, Any], notes: dict[str, str | None]
) -> Any:
    """A TypedDict, unlike a model, takes any parameter name and validates straight to keyword arguments."""
    from pydantic import ConfigDict, Field, with_config
    from pydantic.fields import FieldInfo
    from typing_extensions import TypedDict

    fields: dict[str, Any] = {}
    takes_extras = False
    for parameter in parameters:
        hint, default = hints[parameter.name], parameter.default
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UsageError(
                f"tools get their arguments by keyword, but {parameter.name!r} of {tool!r} is positional-only"
            )
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            takes_extras |= parameter.kind is parameter.VAR_KEYWORD
            continue
        if note := notes.get(parameter.name):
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
