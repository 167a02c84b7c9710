"""The user's own code in a Pydantic core schema: whether there is any, and the schema without it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from inspect import isroutine
from typing import Any

from pydantic_core import SchemaValidator, core_schema

_NOT_VALIDATION = ("metadata", "serialization", "default", "computed_fields", "json_schema_input_schema", "expected")
_BY_NAME = ("fields", "choices")
"""The keys of these are the user's names, and not Pydantic's."""
_WRAPPERS = ("function-before", "function-after", "function-wrap")
_HOLDERS = ("definitions", "model", "dataclass", "default", "nullable")
_NOT_MET_EARLY = ("pattern", "min_length")
_LIBRARIES = ("pydantic", "pydantic_core", "builtins")


def has_user_code(schema: Any) -> bool:
    """Whether validating may call the user's functions, or match a pattern in a way that can backtrack."""
    return any(
        any(map(_is_users, _functions(node)))
        or node.get("custom_init")
        or (node.get("post_init") and node.get("type") != "dataclass-args")
        or not isinstance(node.get("pattern", ""), str)
        or "python-re" in (node.get("regex_engine"), node.get("config", {}).get("regex_engine"))
        for node in _nodes(schema)
    )


def preview_validator(schema: Any) -> SchemaValidator:
    """Makes the same types, with none of the user's validators, and with no constraint that a beginning would fail."""
    return SchemaValidator(_preview(schema))


def list_paths(node: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """The fields that lead to each outermost list whose items a preview takes one by one, whatever the others are."""
    kind = node["type"]
    if kind == "list":
        if "max_length" not in node:
            yield ()
    elif kind in ("model-fields", "dataclass-args", "typed-dict"):
        for name, field in _named_fields(node):
            if "validation_alias" not in field:
                yield from ((name, *path) for path in list_paths(field["schema"]))
    elif (kind in _HOLDERS and not node.get("root_model")) or (
        kind in _WRAPPERS and any(map(_is_users, _functions(node)))
    ):
        yield from list_paths(node["schema"])


def _named_fields(node: dict[str, Any]) -> Iterable[tuple[str, dict[str, Any]]]:
    given = node["fields"]
    return given.items() if isinstance(given, dict) else ((each["name"], each) for each in given)


def _functions(node: dict[str, Any]) -> list[Any]:
    function = node.get("function")
    found = [function["function"] if isinstance(function, dict) else function]
    return [
        each for each in (*found, *map(node.get, ("default_factory", "discriminator", "missing"))) if callable(each)
    ]


def _is_users(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    if not _is_pydantics(function):
        return True
    # Pydantic wraps some of the user's functions in its own, as it does those of `Predicate` and `validator`.
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    inner = [getattr(each, "func", each) for each in held if not isinstance(each, type)]
    return not all(map(_is_pydantics, filter(isroutine, inner)))


def _is_pydantics(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in _LIBRARIES


def _nodes(part: Any) -> Iterator[dict[str, Any]]:
    if isinstance(part, list | tuple):
        for item in part:
            yield from _nodes(item)
    elif isinstance(part, dict):
        yield part
        for key, item in part.items():
            if key not in _NOT_VALIDATION and key != "function":
                yield from _nodes(list(item.values()) if key in _BY_NAME and isinstance(item, dict) else item)


def _preview(part: Any) -> Any:
    if type(part) in (list, tuple):
        return type(part)(map(_preview, part))
    if not isinstance(part, dict):
        return part
    node = {key: _preview_of(key, item) for key, item in part.items() if key not in _NOT_MET_EARLY}
    kind, ref = node.get("type"), node.get("ref")
    if kind in (*_WRAPPERS, "function-plain") and any(map(_is_users, _functions(node))):
        return core_schema.chain_schema([node.get("schema", core_schema.any_schema())], ref=ref)
    if kind == "tagged-union" and callable(node["discriminator"]):
        return core_schema.union_schema(list(node["choices"].values()), ref=ref)
    if kind in ("model", "dataclass"):
        # Pydantic would use the class's own validator, and call its `__init__` hooks.
        inner = node["schema"]
        while inner["type"] == "chain" and not node.get("root_model"):
            inner = inner["steps"][0]
        make = _maker(node["cls"], bool(node.get("root_model")))
        fields = inner if node.get("root_model") else _as_typed_dict(inner, node.get("config"))
        return core_schema.no_info_after_validator_function(make, fields, ref=ref)
    return node


def _preview_of(key: str, item: Any) -> Any:
    if key in _BY_NAME and isinstance(item, dict):
        return {name: _preview(each) for name, each in item.items()}
    return item if key in _NOT_VALIDATION or key in ("function", "config") else _preview(item)


def _as_typed_dict(inner: dict[str, Any], config: Any) -> Any:
    """Pydantic's partial validation looks inside a `TypedDict`, and not inside a model."""
    fields = {
        name: core_schema.typed_dict_field(
            field["schema"],
            required=field["schema"]["type"] != "default",
            validation_alias=field.get("validation_alias"),
        )
        for name, field in _named_fields(inner)
    }
    return core_schema.typed_dict_schema(fields, config=config, extra_behavior="ignore")


def _maker(cls: Any, is_root: bool) -> Callable[[Any], Any]:
    """It runs for every object of every `partial` event, so all that depends on the class is decided here."""
    new, put = object.__new__, object.__setattr__

    def model(value: Any) -> Any:
        """`model_construct` would call `model_post_init`."""
        made, fields = new(cls), {"root": value} if is_root else value
        put(made, "__dict__", fields)
        put(made, "__pydantic_fields_set__", set(fields))
        if not is_root:
            put(made, "__pydantic_extra__", None)
            put(made, "__pydantic_private__", None)
        return made

    def dataclass(fields: dict[str, Any]) -> Any:
        made = new(cls)
        for name, item in fields.items():
            put(made, name, item)
        return made

    return model if hasattr(cls, "model_fields") else dataclass
