"""Telling the members of a union apart. Where their JSON could look alike, the model names the one that it means."""

from __future__ import annotations

import types
import typing
from typing import Any

from greenroom.handlers.schema import Invalid, Schema
from greenroom.handlers.schema.shapes import Shapes
from greenroom.protocol.data import Json, JsonObject


class Union:
    """An answer is `{"kind": name, "value": ...}`. A bare value is taken only if it can be of just one member."""

    @staticmethod
    def of(source: Any, whole: Schema) -> Union | None:
        """`None` if this is no union, or if its members differ in their JSON type or in a `Literal` field."""
        if typing.get_origin(source) not in (typing.Union, types.UnionType):
            return None
        shapes = Shapes(whole.json).alternatives
        objects, lists = ([shape for shape in shapes if shape.get("type") == kind] for kind in ("object", "array"))
        if len(lists) < 2 and (len(objects) < 2 or _have_own_tags(objects)):
            return None
        return Union(typing.get_args(source), whole)

    def __init__(self, members: tuple[Any, ...], whole: Schema) -> None:
        self._whole = whole
        self._types: dict[str, Any] = {}
        for member in members:
            name = _name_of(member)
            self._types[f"{name}_{len(self._types) + 1}" if name in self._types else name] = member
        self._members = {name: Schema(member, "output") for name, member in self._types.items()}
        together = Schema(types.GenericAlias(tuple, members), "output").json  # This gives them one set of `$defs`.
        self.json: JsonObject = {"$defs": together["$defs"]} if "$defs" in together else {}
        self.json["anyOf"] = [
            {
                "type": "object",
                "properties": {"kind": {"type": "string", "const": name}, "value": schema},
                "required": ["kind", "value"],
            }
            for name, schema in zip(self._members, together["prefixItems"], strict=True)
        ]

    def named(self, value: object) -> object:
        return next(
            ({"kind": name, "value": value} for name, kind in self._types.items() if type(value) is kind), value
        )

    def choose(self, data: Json) -> tuple[Schema, Json]:
        """The schema to validate with, and the value. No validator runs here. Raises `Invalid`."""
        if self._is_named(data):
            return self._members[data["kind"]], data["value"]
        fitting = self._fitting(data)
        if len(fitting) > 1:
            exact = [schema for schema in fitting if _passes(schema, data)]
            if len(exact) != 1:
                raise Invalid(f'it must be {{"kind": ..., "value": ...}}, with one of the kinds {list(self._members)}')
            return exact[0], data
        return self._whole, data

    def choose_early(self, data: Json) -> tuple[Schema, Json]:
        if not self._is_named(data):
            raise Invalid("it is too early to tell")
        return self.choose(data)

    def _is_named(self, data: Json) -> bool:
        return isinstance(data, dict) and data.keys() == {"kind", "value"} and str(data["kind"]) in self._members

    def _fitting(self, data: Json) -> list[Schema]:
        """The members that a list or an object could be meant for, by its keys alone."""
        kind = "object" if isinstance(data, dict) else "array" if isinstance(data, list) else None
        shapes = [
            (schema, shape)
            for schema in self._members.values()
            for shape in Shapes(schema.json).alternatives
            if kind and shape.get("type") == kind
        ]
        if kind == "object":
            meant = {key for _, shape in shapes for key in shape.get("properties", ()) if key in data}
            shapes = [
                (schema, shape)
                for schema, shape in shapes
                if set(shape.get("required", ())) <= meant <= set(shape.get("properties", meant))
            ]
        return list(dict.fromkeys(schema for schema, _ in shapes))


def _passes(schema: Schema, data: Json) -> bool:
    try:
        Schema(schema.json, "output").validate(data)
    except Invalid:
        return False
    return True


def _have_own_tags(objects: list[JsonObject]) -> bool:
    for key in objects[0].get("properties", ()):
        fields = [shape.get("properties", {}).get(key, {}) for shape in objects]
        if len({repr(field["const"]) for field in fields if "const" in field}) == len(objects):
            return all(key in shape.get("required", ()) for shape in objects)
    return False


def _name_of(member: Any) -> str:
    origin, arguments = typing.get_origin(member), typing.get_args(member)
    if origin is typing.Annotated:
        return _name_of(arguments[0])
    name = "None" if member is types.NoneType else str(getattr(member, "__name__", "value"))
    return f"{name}[{', '.join(map(_name_of, arguments))}]" if isinstance(origin, type) and arguments else name
