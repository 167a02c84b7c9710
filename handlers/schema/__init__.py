"""A JSON Schema with its validator, from a Python type or from the schema itself."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from greenroom.handlers.schema.shapes import Shapes
from greenroom.protocol.data import Json, JsonObject, decode, encode, to_plain
from greenroom.protocol.errors import UsageError, describe
from greenroom.protocol.limits import MB

_MAX_PROBLEMS = 10
_MAX_SCHEMA_MB = 1


class Invalid(ValueError):
    """Data does not match its schema. The message is fit for a model to read."""


class Untrusted(dict[str, Any]):
    """A JSON Schema that the application did not write. A pattern that backtracks could stall every agent, so it
    may have only those that are matched in linear time."""


class Schema:
    """Pydantic and jsonschema are slow to import, so each is loaded only when a schema needs it."""

    def __init__(self, source: Any, name: str) -> None:
        self.json: JsonObject
        self._adapter: Any = None
        self._validator: Any = None
        if isinstance(source, Mapping):
            from greenroom.handlers.schema.validator import Validator

            self.json = to_plain(dict(source), name)
            if len(encode(self.json)) > _MAX_SCHEMA_MB * MB:
                raise UsageError(f"{name} is over the limit of {_MAX_SCHEMA_MB} MB")
            self._validator = Validator(self.json, name, isinstance(source, Untrusted))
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

    @cached_property
    def may_block(self) -> bool:
        """Whether `validate` may run the user's code or a pattern that backtracks, and so belongs on a thread."""
        if self._adapter is None:
            return bool(self._validator.may_backtrack)
        from greenroom.handlers.schema.user_code import has_user_code

        return has_user_code(self._adapter.core_schema)

    @cached_property
    def _previewer(self) -> Any:
        from greenroom.handlers.schema.user_code import preview_validator

        return preview_validator(self._adapter.core_schema)

    @cached_property
    def list_paths(self) -> list[tuple[str, ...]]:
        """Where the lists are whose items `validate_partial` makes one by one."""
        if self._adapter is None:
            return []
        from greenroom.handlers.schema.user_code import list_paths

        return [*list_paths(self._adapter.core_schema)]

    def validate_partial(self, data: Json) -> Any:
        """The same for data that is still arriving, without the user's validators. Raises `ValueError`."""
        return data if self._adapter is None else self._previewer.validate_json(encode(data), allow_partial=True)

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
        if found := self._validator.problems(data, _MAX_PROBLEMS):
            raise Invalid("; ".join(_problem(*each) for each in found))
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
