"""Cutting a JSON Schema down to what a provider's own output mode takes.

Nothing is lost by it: the model reads the whole schema in its instructions, and the answer is checked against that.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Literal

from greenroom.protocol.data import JsonObject

Dialect = Literal["openai", "anthropic", "gemini"]
SchemaCaps = tuple[tuple[str, int], ...]

_KEPT = ("type", "enum", "title", "description", "required")
_UNSUPPORTED = frozenset(("allOf", "not", "if", "patternProperties", "prefixItems", "definitions", "$dynamicRef"))


class _Unsupported(Exception):
    pass


def narrowed(schema: JsonObject, dialect: Dialect, limits: SchemaCaps = ()) -> JsonObject | None:
    """The schema in a dialect, or `None` if that is over the limits, or shuts out answers that it should allow."""
    try:
        narrow = _narrow(schema, dialect)
        if dialect != "openai":
            _refuse_cycles(narrow)
    except _Unsupported:
        return None
    sizes = _sizes(narrow, narrow.get("$defs", {}), {}) if limits else Counter()
    return None if any(sizes[name] > most for name, most in limits) else narrow


def openai_format(schema: JsonObject, limits: SchemaCaps) -> JsonObject | None:
    """The fields of OpenAI's `json_schema` format, which takes only objects."""
    if schema.get("type") != "object":
        return None
    strict = narrowed(schema, "openai", limits)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}


def _narrow(schema: Any, dialect: Dialect) -> JsonObject:
    if not isinstance(schema, dict) or not _UNSUPPORTED.isdisjoint(schema):
        raise _Unsupported
    narrow: JsonObject = {}
    if "$defs" in schema:
        narrow["$defs"] = {name: _narrow(item, dialect) for name, item in schema["$defs"].items()}
    if "$ref" in schema:
        if not schema["$ref"].startswith("#/$defs/"):
            raise _Unsupported
        return narrow | {"$ref": schema["$ref"]}
    narrow.update((name, schema[name]) for name in _KEPT if name in schema)
    if "const" in schema:
        narrow["enum"] = [schema["const"]]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        narrow["anyOf"] = [_narrow(choice, dialect) for choice in choices]
    elif "type" not in schema:
        raise _Unsupported
    kinds = schema.get("type", ())
    if "array" in kinds:
        narrow["items"] = _narrow(schema.get("items"), dialect)
    if "object" in kinds:
        properties = schema.get("properties")
        if not properties or schema.get("additionalProperties") or set(schema.get("required", ())) - set(properties):
            raise _Unsupported  # A free-form object could only ever be empty.
        narrow["properties"] = {name: _narrow(item, dialect) for name, item in properties.items()}
        narrow["additionalProperties"] = False
        if dialect == "openai":
            if any(_would_be_invented(properties[name]) for name in set(properties) - set(narrow.get("required", ()))):
                raise _Unsupported
            narrow["required"] = list(properties)
    return narrow


def _would_be_invented(optional: JsonObject) -> bool:
    """Strict mode requires every property, so the model needs a way to say that it has no value for one."""
    kinds = [choice.get("type", ()) for choice in (optional, *optional.get("anyOf", ()))]
    return "default" not in optional and not any("null" in kind or "array" in kind for kind in kinds)


def _sizes(schema: JsonObject, definitions: JsonObject, known: dict[str, Counter[str]]) -> Counter[str]:
    """What providers limit. A definition counts each time that it is used, except inside itself."""
    if "$ref" in schema:
        name = schema["$ref"].removeprefix("#/$defs/")
        if name not in known:
            known[name] = Counter()
            known[name] = _sizes(definitions.get(name, {}), definitions, known)
        return known[name]
    properties = schema.get("properties", {})
    inner = [_sizes(each, definitions, known) for each in _inner(schema)]
    sizes = sum(inner, Counter[str]())
    sizes["depth"] = max((each["depth"] for each in inner), default=0) + bool(properties or "items" in schema)
    sizes["properties"] += len(properties)
    sizes["optional properties"] += len(properties.keys() - schema.get("required", ()))
    sizes["unions"] += "anyOf" in schema or isinstance(schema.get("type"), list)
    sizes["enum values"] += len(schema.get("enum", ()))
    return sizes


def _inner(schema: JsonObject) -> list[JsonObject]:
    return [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]


def _refuse_cycles(schema: JsonObject) -> None:
    uses = {f"#/$defs/{name}": _references(item) for name, item in schema.get("$defs", {}).items()}
    while uses:
        leaves = [name for name, used in uses.items() if used.isdisjoint(uses)]
        if not leaves:
            raise _Unsupported
        for name in leaves:
            del uses[name]


def _references(schema: JsonObject) -> set[str]:
    return {schema["$ref"]} if "$ref" in schema else set().union(*map(_references, _inner(schema)))
