"""Reading a function's type hints and docstring as a tool's description and schema."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from types import GenericAlias
from typing import Annotated, Any

from greenroom.handlers.schema import Invalid, Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.docstring import read_docstring
from greenroom.protocol.data import Json, JsonObject, to_plain
from greenroom.protocol.errors import UsageError

_EMPTY = inspect.Parameter.empty
_REMEMBERED = 512
_SCALARS = (type(None), bool, int, float, str)


@dataclass(frozen=True, slots=True)
class Signature:
    description: str
    schema: Schema
    context_parameter: str | None
    by_position: tuple[inspect.Parameter, ...] = ()
    """An `*args` that the model is offered as a list, after the parameters that come before it."""

    def bind(self, function: Callable[..., Any], arguments: JsonObject) -> Callable[[], Any]:
        """The function with its validated arguments."""
        if not self.by_position:
            return partial(function, **arguments)
        named = dict(arguments)
        first = [named.pop(parameter.name, parameter.default) for parameter in self.by_position[:-1]]
        rest = named.pop(self.by_position[-1].name, ())
        return partial(function, *first, *rest, **named)


def read_signature(function: Callable[..., Any], name: str, given_schema: JsonObject | None) -> Signature:
    """Arguments that a `partial` has fixed by keyword stay out of the schema, and so out of the model's reach."""
    source, body, fixed = _unwrap(function)
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    except ValueError as error:
        raise UsageError(f"the tool {name!r} has no signature to read; wrap it in a function") from error
    whose = f"the tool {name!r}"
    parameters = [p.replace(annotation=_hint(p, body, whose, needed=given_schema is None)) for p in parameters]
    context = next((p.name for p in parameters if _is_context(p.annotation)), None)
    hidden = frozenset(fixed if context is None else (*fixed, context))
    text = _docstring(source, body)
    if given_schema is not None:
        description = read_docstring(text, hidden, hidden)[0]
        return Signature(description, Schema({"type": "object", **given_schema}, f"the schema of {whose}"), context)

    for parameter in parameters:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UsageError(
                f"tools get their arguments by keyword, but {parameter.name!r} of {name!r} is positional-only"
            )
    offered = list(_spread(p for p in parameters if p.name != context))
    named = [p for p in offered if p.kind is not p.VAR_KEYWORD]
    hinted = frozenset(p.name for p in named if p.annotation is not Any)
    description, notes = read_docstring(text, hidden | {p.name for p in named}, hinted)
    schema = _Arguments(whose, tuple(offered), tuple(notes.get(p.name) for p in offered)).schema()
    star = next((index for index, p in enumerate(parameters) if p.kind is p.VAR_POSITIONAL and p.name in hinted), -1)
    return Signature(description, schema, context, tuple(parameters[: star + 1]))


def _is_context(hint: object) -> bool:
    """Whether it is `ToolContext`, perhaps with the type of its dependencies, or a union that holds that."""
    return any((typing.get_origin(each) or each) is ToolContext for each in (hint, *typing.get_args(hint)))


class Positional:
    """The hints of a function that gets its arguments by position, as a script's handler does."""

    def __init__(self, function: Callable[..., Any], whose: str) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some functions that are written in C have no signature.
            parameters = []
        self.names = ",".join(parameter.name for parameter in parameters)
        body = _unwrap(function)[1]
        reached = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
        reached = [p.replace(annotation=_hint(p, body, whose, needed=True)) for p in reached]
        self._context_at = next((at for at, p in enumerate(reached) if _is_context(p.annotation)), None)
        self._parameters = [p for at, p in enumerate(reached) if at != self._context_at]
        hinted = tuple(_spread(p for p in self._parameters if p.annotation is not Any))
        self._hinted = {parameter.name for parameter in hinted}
        self._schema = _Arguments(whose, hinted, (None,) * len(hinted)).schema() if hinted else None

    def validate(self, arguments: list[Json], context: ToolContext) -> list[Any]:
        """The arguments as their hinted types, with the context where a hint asks for it. Raises `Invalid`."""
        values = self._convert(arguments)
        if (at := self._context_at) is None:
            return values
        skipped = [p.default for p in self._parameters[len(values) : at]]
        if any(default is inspect.Parameter.empty for default in skipped):
            raise Invalid(f"it takes {at} arguments, and got {len(values)}")
        return [*values[:at], *skipped, context, *values[at:]]

    def _convert(self, arguments: list[Json]) -> list[Any]:
        if self._schema is None:
            return arguments
        single = [p.name for p in self._parameters if p.kind is not p.VAR_POSITIONAL]
        named, rest = dict(zip(single, arguments, strict=False)), arguments[len(single) :]
        star = self._parameters[-1].name if len(single) < len(self._parameters) else None
        if rest and star is None:
            raise Invalid(f"it takes at most {len(single)} arguments, and got {len(arguments)}")
        given = named if star is None else named | {star: rest}
        given = given | self._schema.validate({name: value for name, value in given.items() if name in self._hinted})
        return [*(given[name] for name in named), *(() if star is None else given[star])]


def first_hint(function: Callable[..., Any], whose: str) -> Any:
    """The type of the function's first parameter, or `None` if it takes anything."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (ValueError, StopIteration):
        return None
    hint = _hint(first, _unwrap(function)[1], whose, needed=True)
    return None if hint is Any else hint


def _unwrap(function: Any) -> tuple[Any, Any, set[str]]:
    """What is inside any partials, the function that holds its code, and the names that the partials fix."""
    fixed: set[str] = set()
    while isinstance(function, partial):
        function, fixed = function.func, fixed | function.keywords.keys()
    body = function if inspect.isroutine(function) else function.__init__ if _is_class(function) else function.__call__
    return function, inspect.unwrap(body), fixed


def _docstring(source: Any, body: Any) -> str:
    """An object or a class has one, and so may its own `__call__` or `__init__`."""
    text = inspect.getdoc(source) or ""
    members = vars(source if _is_class(source) else type(source)).values()
    if inspect.isfunction(body) and (not text or any(member is body for member in members)):
        return "\n\n".join(dict.fromkeys(filter(None, (text, inspect.cleandoc(body.__doc__ or "")))))
    return text


def _spread(parameters: Iterable[inspect.Parameter]) -> Iterable[inspect.Parameter]:
    """A hinted `*args` becomes a list, and `**kwargs: Unpack[Options]` a parameter for each of its keys."""
    for parameter in parameters:
        hint = parameter.annotation
        packed: Any = typing.get_args(hint)[0] if _is_unpack(hint) else None
        if parameter.kind is parameter.VAR_POSITIONAL:
            if hint is not Any:
                listed = packed or GenericAlias(list, hint)
                yield inspect.Parameter(parameter.name, parameter.KEYWORD_ONLY, default=(), annotation=listed)
        elif parameter.kind is parameter.VAR_KEYWORD and packed:
            yield from _keys_of(packed)
        else:
            yield parameter


def _is_unpack(hint: Any) -> bool:
    from typing_extensions import Unpack

    return typing.get_origin(hint) in (Unpack, typing.Unpack)


def _keys_of(options: Any) -> Iterable[inspect.Parameter]:
    try:
        for key, hint in typing.get_type_hints(options, include_extras=True).items():
            if typing.get_origin(hint) not in (typing.Required, typing.NotRequired):
                hint = hint if key in options.__required_keys__ else typing.NotRequired[hint]
            yield inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=hint)
    except (NameError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"the keys of {options!r:.80} cannot be read as parameters: {error}") from error


@dataclass(frozen=True, slots=True)
class _Arguments:
    """All that a schema is made from. Closures and partials made anew for each agent share one, as it is slow."""

    whose: str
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
    schema = Schema(_arguments_type(arguments), f"the schema of {arguments.whose}")
    schema.json.pop("title", None)
    return schema


def _is_class(value: object) -> bool:
    return isinstance(value, type)


def _hint(parameter: inspect.Parameter, body: Any, whose: str, *, needed: bool) -> Any:
    """Resolved one at a time, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is _EMPTY:
        return Any

    def holder() -> None: ...

    holder.__annotations__ = {"hint": parameter.annotation}
    try:
        hint = typing.get_type_hints(holder, getattr(body, "__globals__", {}), include_extras=True)["hint"]
    except (NameError, AttributeError) as error:
        if not needed:
            return Any
        raise UsageError(
            f"the type of {parameter.name!r} in {whose} cannot be resolved ({error}); "
            "define or import it at the top level of its module"
        ) from error
    return Any if hint is object or isinstance(hint, typing.ParamSpecArgs | typing.ParamSpecKwargs) else hint


def _arguments_type(arguments: _Arguments) -> Any:
    """A TypedDict, unlike a model, takes any parameter name and validates straight to keyword arguments."""
    from pydantic import ConfigDict, Field, with_config
    from pydantic.fields import FieldInfo
    from typing_extensions import TypedDict

    fields: dict[str, Any] = {}
    extras: Any = _EMPTY
    for parameter, note in zip(arguments.parameters, arguments.notes, strict=True):
        hint, default = parameter.annotation, parameter.default
        if parameter.kind is parameter.VAR_KEYWORD:
            extras = hint
            continue
        about = (*getattr(hint, "__metadata__", ()), default if isinstance(default, FieldInfo) else None, note)
        description = " ".join(dict.fromkeys(filter(None, map(_text_in, about))))
        described = Field(description=description) if description else None
        hint = Annotated[hint, described] if described else hint
        if isinstance(default, FieldInfo):
            hint = Annotated[hint, default, described] if described else Annotated[hint, default]
        elif default is not _EMPTY:
            # Left out when the model leaves it out, so that the function's own default applies.
            hint = typing.NotRequired[
                Annotated[hint | None if default is None else hint, Field(json_schema_extra=_shown(default))]
            ]
        fields[parameter.name] = hint
    make: Any = TypedDict
    if extras not in (_EMPTY, Any):
        return make("Arguments", fields, extra_items=extras)
    return with_config(ConfigDict(extra="allow" if extras is Any else "forbid"))(make("Arguments", fields))


def _text_in(metadata: object) -> str | None:
    """What a parameter's annotation says of it: as text, in a `Doc`, or in a `Field`."""
    if isinstance(metadata, str):
        return metadata
    return getattr(metadata, "documentation", None) or getattr(metadata, "description", None)


def _shown(default: object) -> JsonObject:
    try:
        return {"default": to_plain(default, "the default")}
    except UsageError:
        return {}
