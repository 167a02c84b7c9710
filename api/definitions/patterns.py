"""Matching the patterns of a definition's schemas in linear time. With `re`, one of them could stall every agent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from greenroom.handlers.schema import Schema
from greenroom.protocol.data import Json
from greenroom.protocol.errors import UsageError

_MAX_PATTERNS = 100


def confine(schema: Schema) -> None:
    """Have a JSON Schema's `pattern` keywords run by Pydantic's engine, which never backtracks."""
    import jsonschema
    import referencing

    # Wherever it meets `$schema`, jsonschema goes back to its own validator.
    root = {keyword: value for keyword, value in schema.json.items() if keyword != "$schema"}
    patterns = set(_find(root))
    if len(patterns) > _MAX_PATTERNS:
        raise UsageError(f"a schema has at most {_MAX_PATTERNS} patterns")
    compiled = {pattern: _compile(pattern) for pattern in patterns}

    def check(_validator: object, pattern: str, value: Json, _schema: Json) -> Iterator[Exception]:
        if isinstance(value, str) and not (compiled.get(pattern) or _compile(pattern)).isinstance_python(value):
            yield jsonschema.ValidationError(f"{value!r:.200} does not match {pattern!r}")

    if patterns:
        extend: Any = jsonschema.validators.extend
        schema._validator = extend(type(schema._validator), {"pattern": check})(root, registry=referencing.Registry())


def _find(part: Json) -> Iterator[str]:
    """A `$ref` can make a schema of any object, so this looks in all of them."""
    if isinstance(part, dict):
        if "patternProperties" in part:
            raise UsageError("a definition's schema cannot have patternProperties; use propertyNames with a pattern")
        if isinstance(part.get("$schema"), str):
            raise UsageError("a definition's schema may have $schema only at its top")
        if isinstance(part.get("pattern"), str):
            yield part["pattern"]
        part = list(part.values())
    for item in part if isinstance(part, list) else ():
        yield from _find(item)


def _compile(pattern: str) -> SchemaValidator:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        reason = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise UsageError(f"the pattern {pattern!r:.80} cannot be matched in linear time: {reason:.200}") from None
