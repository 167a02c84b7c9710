"""What a JSON Schema expects at each place in the data, for the mistakes that a validator alone gets wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from greenroom.protocol.data import Json, JsonObject, parse

_BRANCHES = ("anyOf", "oneOf", "allOf")
_KINDS = ("object", "array", "string", "number", "integer", "boolean", "null")
_CONTAINERS: dict[type, str] = {dict: "object", list: "array"}


class Shapes:
    """A shape is one alternative of a schema, with its `$ref`s followed and its unions taken apart."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._known: dict[int, list[JsonObject]] = {}
        self.alternatives = self._of([root])
        """The shapes of the whole."""

    @property
    def kinds(self) -> set[str]:
        """The JSON types that the whole may have."""
        return {kind for kind in _KINDS if any(_takes(shape, kind) for shape in self.alternatives)}

    def read_json_text(self, data: Json) -> Json:
        """The data, with JSON text parsed wherever the schema wants an object or a list, and takes no text."""
        return self._read(data, self.alternatives)

    def is_ambiguous(self, data: Json) -> bool:
        """Whether a union could take the data by ignoring keys that were meant for another of its members."""
        ambiguous = False
        pending = [(data, self.alternatives)]
        while pending:
            value, shapes = pending.pop()
            if isinstance(value, dict):
                if any(_keeps_extras(shape, value) for shape in shapes):
                    return False  # Forbidding unknown keys would refuse these too.
                ambiguous = ambiguous or _could_swallow(shapes, value)
            if shapes and isinstance(value, dict | list):
                pending += (
                    (item, self._inside(shapes, key)) for key, item in _members(value) if type(item) in _CONTAINERS
                )
        return ambiguous

    def _read(self, value: Json, shapes: list[JsonObject]) -> Json:
        if isinstance(value, str) and not any(_takes(shape, "string") for shape in shapes):
            with suppress(ValueError):
                kind = _CONTAINERS.get(type(parsed := parse(value)))
                if kind and any(_takes(shape, kind) for shape in shapes):
                    value = parsed
        if not shapes or type(value) not in _CONTAINERS:
            return value
        read = value.copy()
        for key, item in _members(value):
            if type(item) in _CONTAINERS or (isinstance(item, str) and item.lstrip().startswith(("{", "["))):
                read[key] = self._read(item, self._inside(shapes, key))
        return read

    def _inside(self, shapes: list[JsonObject], key: str | int) -> list[JsonObject]:
        kind = "object" if isinstance(key, str) else "array"
        inner = [_member_schema(shape, key) for shape in shapes if _takes(shape, kind)]
        return self._of([schema for schema in inner if schema is not None])

    def _of(self, schemas: list[Any]) -> list[JsonObject]:
        for schema in schemas:
            if id(schema) not in self._known:
                self._known[id(schema)] = self._take_apart(schema)
        return list({id(shape): shape for schema in schemas for shape in self._known[id(schema)]}.values())

    def _take_apart(self, schema: Any) -> list[JsonObject]:
        shapes: list[JsonObject] = []
        seen, pending = set(), [schema]
        while pending:
            part = pending.pop()
            if part is True:
                shapes.append({})
            elif isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                branches = [branch for name in _BRANCHES if isinstance(part.get(name), list) for branch in part[name]]
                if isinstance(part.get("$ref"), str):
                    branches.append(follow(self._root, part["$ref"]))
                pending += branches
                if not branches or "type" in part or "properties" in part:
                    shapes.append(part)
        return shapes


def walk(value: Json) -> Iterator[Json]:
    pending = [value]
    while pending:
        yield (part := pending.pop())
        pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


def follow(root: JsonObject, reference: str) -> Any:
    """The part of the schema that a `$ref` points to. One that is not a plain pointer allows anything."""
    if reference.partition("/")[0] != "#":
        return True
    part: Any = root
    try:
        for step in reference.split("/")[1:]:
            part = part[int(step) if isinstance(part, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return True
    return part


def _member_schema(shape: JsonObject, key: str | int) -> Any:
    """`None` if an object with named properties says nothing of this one."""
    if isinstance(key, str):
        if "properties" in shape:
            return shape["properties"].get(key, shape.get("additionalProperties"))
        return shape.get("additionalProperties", True)
    items = shape.get("items", True)
    first, rest = (items, True) if isinstance(items, list) else (shape.get("prefixItems", ()), items)
    return first[key] if key < len(first) else rest


def _could_swallow(shapes: list[JsonObject], value: JsonObject) -> bool:
    members = [shape for shape in shapes if shape.get("type") != "null"]
    if len(members) < 2:
        return False
    fitting = [shape for shape in members if "properties" in shape and _has_tags(shape, value)]
    meant = {key for shape in fitting for key in shape["properties"] if key in value}
    return any(
        all(key in value for key in shape.get("required", ())) and not (meant and meant <= shape["properties"].keys())
        for shape in fitting
    )


def _has_tags(shape: JsonObject, value: JsonObject) -> bool:
    tags = {
        key: part["const"] for key, part in shape["properties"].items() if isinstance(part, dict) and "const" in part
    }
    return all(value.get(key, tag) == tag for key, tag in tags.items())


def _keeps_extras(shape: JsonObject, value: JsonObject) -> bool:
    is_open = "properties" in shape and shape.get("additionalProperties", False) is not False
    return is_open and not value.keys() <= shape["properties"].keys()


def _takes(shape: JsonObject, kind: str) -> bool:
    kinds = shape.get("type", kind)
    return kind in kinds if isinstance(kinds, list) else bool(kinds == kind)


def _members(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else enumerate(value)
