"""A JSON Schema with its validator, from a Python type or from the schema itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from greenroom.handlers.schema.shapes import Shapes
from greenroom.protocol.data import Json, JsonObject, decode, encode, to_plain
from greenroom.protocol.errors import UsageError, describe

_MAX_PROBLEMS = 10
_MAX_PATTERNS = 100


class Invalid(ValueError):
    """Data does not match its schema. The message is fit for a model to read."""


class Untrusted(dict[str, Any]):
    """A JSON Schema that the application did not write. Under `re`, one of its patterns could stall every agent, so
    they are matched by Pydantic's engine, which never backtracks."""


class Schema:
    """Pydantic and jsonschema are slow to import, so each is loaded only when a schema needs it."""

    def __init__(self, source: Any, name: str) -> None:
        self.json: JsonObject
        self._adapter: Any = None
        self._validator: Any = None
        if isinstance(source, Mapping):
            self.json = to_plain(dict(source), name)
            self._validator = _json_schema_validator(self.json, name, isinstance(source, Untrusted))
            return
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(source)
            self.json = to_plain(self._adapter.json_schema(schema_generator=_untitled()), name)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, TypeError) as error:
            cause = str(error).splitlines()[0]
            if getattr(error, "code", None) == "class-not-fully-defined":
                cause = "a type that it refers to cannot be found; define it at the top level of its module"
            raise UsageError(f"{name} cannot be described in JSON Schema: {cause}") from error

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self.json)

    def read_json_text(self, arguments: JsonObject) -> JsonObject:
        """Models often send a nested object or list as JSON text. This gives the arguments that they meant."""
        read: JsonObject = self._shapes.read_json_text(arguments)
        return read

    def validate(self, data: Json) -> Any:
        """A new value made from the data, in the Python type if there is one. Raises `Invalid`."""
        text = encode(data)
        if self._adapter is not None:
            # Pydantic ignores unknown keys, so a union would take a faulty answer as a member with fewer fields.
            extra = "forbid" if "$defs" in self.json and self._shapes.is_ambiguous(data) else None
            try:
                return self._adapter.validate_json(text, extra=extra)
            except ValueError as error:
                details = error.errors(include_url=False) if hasattr(error, "errors") else []
                problems = [_problem(detail["loc"], detail["msg"]) for detail in details[:_MAX_PROBLEMS]]
                raise Invalid("; ".join(problems) or describe(error)) from error
        if problems := _problems(self._validator, data):
            raise Invalid("; ".join(problems))
        return decode(text)


def _problems(validator: Any, data: Json) -> list[str]:
    """A `$ref` is followed only when data reaches it, so a faulty one shows here first."""
    import referencing.exceptions

    try:
        found = islice(validator.iter_errors(data), _MAX_PROBLEMS)
        return [_problem(error.absolute_path, error.message) for error in found]
    except referencing.exceptions.Unresolvable as error:
        return [f"the schema's $ref {error.ref!r:.200} leads to nothing within the schema"]
    except RecursionError:
        return ["it is nested too deeply to check, or the schema's $refs form a circle"]


def _problem(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))[:200]}: {message[:300]}".removeprefix(": ")


def _untitled() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        """A title for each field would only repeat its name, at a cost in tokens."""

        def field_title_should_be_set(self, schema: object) -> bool:
            return False

    return Untitled


def _json_schema_validator(schema: JsonObject, name: str, is_untrusted: bool) -> Any:
    import jsonschema
    import referencing

    if not isinstance(schema.get("$schema", ""), str):
        raise UsageError(f"{name} is not valid JSON Schema: $schema must be text")
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise UsageError(f"{name} is not valid JSON Schema: {_problem(error.absolute_path, error.message)}") from None
    if is_untrusted:
        # Wherever it meets `$schema`, jsonschema goes back to its own validator.
        schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        kind = _with_linear_patterns(kind, set(_find_patterns(schema)))
    return kind(schema, registry=referencing.Registry())  # With an empty registry, a `$ref` is never fetched.


def _with_linear_patterns(kind: Any, patterns: set[str]) -> Any:
    import jsonschema

    if len(patterns) > _MAX_PATTERNS:
        raise UsageError(f"a schema has at most {_MAX_PATTERNS} patterns")
    compiled = {pattern: _compile(pattern) for pattern in patterns}

    def check(_validator: object, pattern: str, value: Json, _schema: Json) -> Iterator[Exception]:
        if isinstance(value, str) and not (compiled.get(pattern) or _compile(pattern)).isinstance_python(value):
            yield jsonschema.ValidationError(f"{value!r:.200} does not match {pattern!r}")

    extend: Any = jsonschema.validators.extend
    return extend(kind, {"pattern": check}) if patterns else kind


def _find_patterns(part: Json) -> Iterator[str]:
    """A `$ref` can make a schema of any object, so this looks in all of them."""
    if isinstance(part, dict):
        if "patternProperties" in part:
            raise UsageError("this schema cannot have patternProperties; use propertyNames with a pattern")
        if isinstance(part.get("$schema"), str):
            raise UsageError("this schema may have $schema only at its top")
        if isinstance(part.get("pattern"), str):
            yield part["pattern"]
        part = list(part.values())
    for item in part if isinstance(part, list) else ():
        yield from _find_patterns(item)


def _compile(pattern: str) -> Any:
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        reason = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise UsageError(f"the pattern {pattern!r:.80} cannot be matched in linear time: {reason:.200}") from None
