"""A JSON Schema with its validator, from a Python type or from the schema itself."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from greenroom.protocol.data import Json, JsonObject, decode, encode, to_plain
from greenroom.protocol.errors import UsageError, describe

_MAX_PROBLEMS = 10


class Invalid(ValueError):
    """Data does not match its schema. The message is fit for a model to read."""


class Schema:
    """Pydantic and jsonschema are slow to import, so each is loaded only when a schema needs it."""

    def __init__(self, source: Any, name: str) -> None:
        self.json: JsonObject
        self._adapter: Any = None
        self._validator: Any = None
        if isinstance(source, Mapping):
            self.json = to_plain(dict(source), name)
            self._validator = _json_schema_validator(self.json, name)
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

    def validate(self, data: Json) -> Any:
        """A new value made from the data, in the Python type if there is one. Raises `Invalid`."""
        text = encode(data)
        if self._adapter is not None:
            try:
                return self._adapter.validator.validate_json(text)
            except ValueError as error:
                details = error.errors(include_url=False) if hasattr(error, "errors") else []
                problems = [_problem(detail["loc"], detail["msg"]) for detail in details[:_MAX_PROBLEMS]]
                raise Invalid("; ".join(problems) or describe(error)) from error
        found = islice(self._validator.iter_errors(data), _MAX_PROBLEMS)
        if problems := [_problem(error.absolute_path, error.message) for error in found]:
            raise Invalid("; ".join(problems))
        return decode(text)


def _problem(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))[:200]}: {message[:300]}".removeprefix(": ")


def _untitled() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        """A title for each field would only repeat its name, at a cost in tokens."""

        def field_title_should_be_set(self, schema: object) -> bool:
            return False

    return Untitled


def _json_schema_validator(schema: JsonObject, name: str) -> Any:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise UsageError(f"{name} is not valid JSON Schema: {_problem(error.absolute_path, error.message)}") from None
    return kind(schema, registry=referencing.Registry())  # With an empty registry, a `$ref` is never fetched.
