"""Rewriting a tool's JSON Schema in the shapes that every provider takes.

What the result cannot say in keywords it says in a description, and the arguments are still checked against the
original.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from greenroom.protocol.data import JsonObject, encode

_ONE_SCHEMA = ("items", "not", "if", "then", "else", "contains", "propertyNames")
_SCHEMA_OR_FLAG = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_DROPPED = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$comment", "$defs", "definitions")
_OUTLINE = ("type", "$ref", "const", "enum", "title")
_NOT_AT_ROOT = ("anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")


def portable(schema: JsonObject) -> JsonObject:
    rewriter = _Rewriter(schema)
    root = rewriter.rewrite(schema)
    definitions = rewriter.definitions()
    root = _flattened(root, definitions, {})
    root = {"type": "object"} | root | {"type": "object", "properties": root.get("properties", {})}
    return root | {"$defs": definitions} if definitions else root


class _Rewriter:
    """Gathers whatever a `$ref` points to under `$defs`, since the place that it was in may not survive."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._waiting: list[tuple[str, Any]] = []

    def definitions(self) -> JsonObject:
        return {name: self.rewrite(target) for name, target in self._waiting}  # The list grows meanwhile.

    def rewrite(self, given: Any) -> JsonObject:
        if not isinstance(given, dict):
            return {"description": "Leave this out."} if given is False else {}
        schema = {name: value for name, value in given.items() if name not in _DROPPED}
        _modernise(schema)
        is_closed = schema.get("items") is False
        for name, value in schema.items():
            if name in _ONE_SCHEMA or (name in _SCHEMA_OR_FLAG and isinstance(value, dict)):
                schema[name] = value if name in ("not", "if") and value is False else self.rewrite(value)
            elif name in _LISTS and isinstance(value, list):
                schema[name] = [self.rewrite(item) for item in value]
            elif name in _MAPS and isinstance(value, dict):
                schema[name] = {key: self.rewrite(item) for key, item in value.items()}
        if isinstance(reference := schema.pop("$ref", None), str) and (target := self._name(reference)):
            schema = {"$ref": f"#/$defs/{target}"} | schema
        if members := schema.pop("prefixItems", None):
            is_closed = is_closed or schema.get("maxItems", len(members) + 1) <= len(members)
            schema["items"] = _any_of(members if is_closed else [*members, schema.get("items", {})])
            order = [{key: member[key] for key in _OUTLINE if key in member} for member in members]
            _describe(schema, {"prefixItems": order})
        kinds = schema.get("type", ())
        if "array" in kinds:
            schema.setdefault("items", {})
        if "object" in kinds and "properties" not in schema:
            # Servers that make a grammar of the schema would take an empty `properties` to allow none.
            schema.update(properties={}, additionalProperties=schema.get("additionalProperties", True))
        return schema

    def _name(self, reference: str) -> str | None:
        """`None` for anything but a pointer into this schema."""
        if reference not in self._names:
            start, *steps = unquote(reference).split("/")
            if start != "#":
                return None
            target: Any = self._root
            try:
                for step in steps:
                    key = step.replace("~1", "/").replace("~0", "~")
                    target = target[int(key) if isinstance(target, list) else key]
            except (LookupError, TypeError, ValueError):
                return None
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", steps[-1] if steps else "") or "arguments"
            while name in self._taken:
                name += f"_{len(self._taken)}"
            self._names[reference] = name
            self._taken.add(name)
            self._waiting.append((name, target))
        return self._names[reference]


def _modernise(schema: JsonObject) -> None:
    """Anthropic checks a schema against draft 2020-12, which refuses these forms of earlier drafts."""
    if isinstance(schema.get("items"), list):
        schema.update(prefixItems=schema["items"], items=schema.pop("additionalItems", True))
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _flattened(schema: JsonObject, definitions: JsonObject, known: dict[str, JsonObject]) -> JsonObject:
    """One object with the properties of all the branches, since OpenAI and Anthropic take no union at the root."""
    flat = {name: value for name, value in schema.items() if name not in (*_NOT_AT_ROOT, "allOf", "$ref")}
    if len(flat) == len(schema):
        return flat
    every = [_flattened(part, definitions, known) for part in schema.get("allOf", ())]
    if name := schema.get("$ref", "").removeprefix("#/$defs/"):
        if name not in known:
            known[name] = {}  # Inside itself, it adds nothing.
            known[name] = _flattened(definitions[name], definitions, known)
        every.append(known[name])
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            every.append(_either([_flattened(branch, definitions, known) for branch in schema[keyword]]))
    properties, required = dict(flat.get("properties", {})), list(flat.get("required", ()))
    for part in every:
        properties |= {key: value for key, value in part.get("properties", {}).items() if not properties.get(key)}
        required += part.get("required", ())
        if part.get("description", "") not in flat.get("description", ""):
            flat["description"] = f"{flat.get('description', '')} {part['description']}".lstrip()
    flat["properties"] = properties
    if required:
        flat["required"] = list(dict.fromkeys(required))
    flat.pop("unevaluatedProperties", None)  # It counted the branches' patterns, which are gone.
    if rules := {name: schema[name] for name in _NOT_AT_ROOT if name in schema}:
        _describe(flat, rules)
    return flat


def _either(branches: list[JsonObject]) -> JsonObject:
    branches = [branch for branch in branches if "object" in branch.get("type", "object")]
    choices: dict[str, list[JsonObject]] = {}
    for branch in branches:
        for name, value in branch.get("properties", {}).items():
            choices.setdefault(name, []).append(value)
    required = branches[0].get("required", ()) if branches else ()
    return {
        "properties": {name: _any_of(values) for name, values in choices.items()},
        "required": [name for name in required if all(name in branch.get("required", ()) for branch in branches)],
    }


def _any_of(schemas: list[JsonObject]) -> JsonObject:
    distinct = list({encode(schema): schema for schema in schemas}.values())
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _describe(schema: JsonObject, rules: JsonObject) -> None:
    schema["description"] = f"{schema.get('description', '')} It must also match {encode(rules).decode()}".lstrip()
