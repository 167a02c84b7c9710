"""Checking data against a JSON Schema. It may happen on the runtime's loop, so the work is bounded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from itertools import islice
from typing import Any

import jsonschema
import referencing
import referencing.exceptions

from greenroom.handlers.schema.backtracking import SECONDS, time_limit
from greenroom.handlers.schema.patterns import to_matcher
from greenroom.handlers.schema.shapes import follow, walk
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import UsageError

Problem = tuple[Iterable[Any], str]
"""A path in the data, and what is wrong there."""

_MAX_PATTERNS = 100
_MAX_BRANCHES = 10_000
_BASE_STEPS, _STEPS_PER_VALUE = 50_000, 50

_steps: ContextVar[Iterator[int]] = ContextVar("greenroom.schema_steps")
_literal_for: ContextVar[Callable[[tuple[str, ...]], str] | None] = ContextVar("greenroom.schema_keys", default=None)


class _OutOfSteps(Exception):
    pass


class _Patterns(dict[str, Json]):
    """`patternProperties`. For `unevaluatedProperties`, jsonschema goes through these with `re`, which has another
    syntax and no time limit. So it is given one literal pattern, of the keys that they match."""

    def __iter__(self) -> Iterator[str]:
        literal_for = _literal_for.get()
        return super().__iter__() if literal_for is None else iter([literal_for(tuple(self.keys()))])


class Validator:
    """Raises `UsageError` for a schema that is not valid, or that cannot be checked quickly."""

    def __init__(self, schema: JsonObject, name: str, is_untrusted: bool) -> None:
        if not isinstance(schema.get("$schema", ""), str):
            raise UsageError(f"{name} is not valid JSON Schema: $schema must be text")
        draft: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        own = _adapt(schema)
        try:
            if is_untrusted:
                _check_untrusted({keyword: value for keyword, value in schema.items() if keyword != "$schema"})
            draft.check_schema(schema, format_checker=_pattern_checker())
            _check_fan_out(own, name)
        except jsonschema.SchemaError as error:
            place = "".join(f"{step}." for step in error.absolute_path)[:200].removesuffix(".")
            raise UsageError(
                f"{name} is not valid JSON Schema: {place}: {error.cause or error.message!s:.300}"
            ) from None
        except RecursionError:
            raise UsageError(f"{name} is nested too deeply") from None
        # With an empty registry, a `$ref` is never fetched.
        self._validator = _adapted(draft)(own, registry=referencing.Registry())

    @property
    def may_backtrack(self) -> bool:
        parts = [part for part in walk(self._validator.schema) if isinstance(part, dict)]
        try:
            for part in parts:
                if isinstance(part.get("pattern"), str):
                    to_matcher(part["pattern"], False)
        except UsageError:
            return True
        return any("patternProperties" in part for part in parts)

    def problems(self, data: Json, most: int) -> list[Problem]:
        """A `$ref` is followed only when data reaches it, so a faulty one shows here first."""
        token = _steps.set(iter(range(_BASE_STEPS + _STEPS_PER_VALUE * sum(1 for _ in walk(data)))))
        try:
            with time_limit():
                errors = islice(self._validator.iter_errors(data), most)
                return [(error.absolute_path, error.message) for error in errors]
        except TimeoutError:
            return [((), f"it takes over {SECONDS} s to match against this schema's patterns")]
        except referencing.exceptions.Unresolvable as error:
            return [((), f"the schema's $ref {error.ref!r:.200} leads to nothing within the schema")]
        except RecursionError:
            return [((), "it is nested too deeply to check, or the schema's $refs form a circle")]
        except _OutOfSteps:
            return [((), "it takes too many steps to check against this schema")]
        except UsageError as error:
            return [((), f"a pattern of the schema cannot be used: {error}")]
        finally:
            _steps.reset(token)


def _adapt(part: Json) -> Json:
    """Wherever it meets `$schema`, jsonschema goes back to its own validator, so the copy has none."""
    if isinstance(part, dict):
        own = {key: _adapt(item) for key, item in part.items() if key != "$schema" or type(item) is not str}
        if isinstance(own.get("patternProperties"), dict):
            own["patternProperties"] = _Patterns(own["patternProperties"])
        return own
    return [_adapt(item) for item in part] if isinstance(part, list) else part


def _check_untrusted(schema: JsonObject) -> None:
    """A `$ref` can make a schema of any object, so this looks in all of them."""
    parts = [part for part in walk(schema) if isinstance(part, dict)]
    if any("patternProperties" in part for part in parts):
        raise UsageError("this schema cannot have patternProperties; use propertyNames with a pattern")
    if any(isinstance(part.get("$schema"), str) for part in parts):
        raise UsageError("this schema may have $schema only at its top")
    patterns = {part["pattern"] for part in parts if isinstance(part.get("pattern"), str)}
    if len(patterns) > _MAX_PATTERNS:
        raise UsageError(f"a schema has at most {_MAX_PATTERNS} patterns")
    for pattern in patterns:
        to_matcher(pattern, False)


def _check_fan_out(root: JsonObject, name: str) -> None:
    """Count the subschemas that one value would be checked against. A few `$ref`s can double that many times."""
    counts: dict[int, int] = {}

    def count(part: Json) -> int:
        if isinstance(part, list):
            return sum(map(count, part))
        if isinstance(part, dict) and id(part) not in counts:
            counts[id(part)] = 1  # A circle is reported when data reaches it.
            branches = [part.get(keyword) for keyword in ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")]
            if isinstance(part.get("dependentSchemas"), dict):
                branches += part["dependentSchemas"].values()
            if isinstance(part.get("$ref"), str):
                branches.append(follow(root, part["$ref"]))
            counts[id(part)] += count(branches)
        return counts.get(id(part), 0)

    if any(count(part) > _MAX_BRANCHES for part in walk(root) if isinstance(part, dict)):
        raise UsageError(f"{name} would check one value against more than {_MAX_BRANCHES:,} subschemas")


@cache
def _pattern_checker() -> Any:
    checker = jsonschema.FormatChecker(formats=())
    checker.checks("regex", UsageError)(lambda pattern: not isinstance(pattern, str) or bool(to_matcher(pattern, True)))
    return checker


@cache
def _adapted(draft: Any) -> Any:
    """The draft's validator, with JavaScript's patterns, and with each keyword counted as a step."""
    keywords = draft.VALIDATORS | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional_properties, draft.VALIDATORS["additionalProperties"]),
        "uniqueItems": _unique_items,
    }
    if "unevaluatedProperties" in keywords:
        keywords["unevaluatedProperties"] = partial(_unevaluated_properties, keywords["unevaluatedProperties"])
    extend: Any = jsonschema.validators.extend
    return extend(draft, {name: partial(_counted, check) for name, check in keywords.items()})


def _counted(check: Callable[..., Any], *given: Any) -> Any:
    if next(_steps.get(), None) is None:
        raise _OutOfSteps
    return check(*given)


def _pattern(_validator: Any, pattern: str, value: Json, _schema: Json) -> Iterator[Exception]:
    if isinstance(value, str) and not to_matcher(pattern, True)(value):
        yield jsonschema.ValidationError(f"{value!r:.200} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: JsonObject, value: Json, _schema: Json) -> Iterator[Exception]:
    for pattern, part in patterns.items() if isinstance(value, dict) else ():
        for key in filter(to_matcher(pattern, True), value):
            yield from validator.descend(value[key], part, path=key, schema_path=pattern)


def _additional_properties(check: Callable[..., Any], validator: Any, allowed: Json, value: Json, schema: Json) -> Any:
    if isinstance(value, dict) and "patternProperties" in schema:
        matchers = [to_matcher(pattern, True) for pattern, _ in schema["patternProperties"].items()]
        value = {key: item for key, item in value.items() if not any(matches(key) for matches in matchers)}
        schema = {"properties": schema.get("properties", {})}
    return check(validator, allowed, value, schema)


def _unevaluated_properties(check: Callable[..., Any], validator: Any, allowed: Json, value: Json, schema: Json) -> Any:
    @cache
    def literal_for(patterns: tuple[str, ...]) -> str:
        keys = (key for key in value if any(to_matcher(pattern, True)(key) for pattern in patterns))
        return "|".join(rf"\A{re.escape(key)}\Z" for key in keys) or "(?!)"

    token = _literal_for.set(literal_for)
    try:
        return list(check(validator, allowed, value, schema))
    finally:
        _literal_for.reset(token)


def _unique_items(_validator: Any, wanted: bool, value: Json, _schema: Json) -> Iterator[Exception]:
    """jsonschema compares each object with every other."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield jsonschema.ValidationError(f"{value!r:.200} has non-unique elements")


def _hashable(value: Json) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return ("list", *map(_hashable, value)) if isinstance(value, list) else (type(value) is bool, value)
