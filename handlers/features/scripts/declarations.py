"""Tools as TypeScript declarations, which a model reads more cheaply than JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Iterable

from greenroom.protocol.data import Json, JsonObject, encode

_PRIMITIVES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_MAX_DEPTH = 12
_is_word = re.compile(r"[A-Za-z_$][\w$]*").fullmatch


def aliases(names: Iterable[str]) -> dict[str, str]:
    """Each tool's name, by the names that code may call it. A hyphen is also an underscore, unless that is taken."""
    exact = {name: name for name in names}
    return {name.replace("-", "_"): name for name in exact} | exact


def declare(specs: list[JsonObject]) -> str:
    shown: dict[str, str] = {}
    for alias, name in aliases(spec["name"] for spec in specs).items():
        if name not in shown or _is_word(alias):
            shown[name] = alias
    types: dict[str, str] = {}
    members = []
    for spec in specs:
        arguments = _Writer(spec["parameters"], types).write(spec["parameters"], 0)
        members.append(
            f"  {_comment(spec['description'])}{_key(shown[spec['name']])}(args: {arguments}): Promise<any>;"
        )
    lines = [f"type {name} = {body};" for name, body in types.items()]
    return "\n".join([*lines, "declare const tools: {", *members, "};"])


class _Writer:
    """Writes one tool's schema. Each definition that it refers to is written once, as a named type."""

    def __init__(self, root: JsonObject, types: dict[str, str]) -> None:
        self._definitions = root.get("$defs") or root.get("definitions") or {}
        self._types = types
        self._names: dict[str, str] = {}

    def write(self, schema: Json, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "any"
        if "$ref" in schema:
            return self._refer(str(schema["$ref"]).rpartition("/")[2], depth)
        if "const" in schema or schema.get("enum"):
            return " | ".join(encode(value).decode() for value in schema.get("enum") or [schema["const"]])
        kind = schema.get("type", "object" if "properties" in schema else None)
        if kind is None or "properties" not in schema:
            for keyword, operator in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
                if schema.get(keyword):
                    return operator.join(self.write(option, depth + 1) for option in schema[keyword])
        if isinstance(kind, list):
            return " | ".join(self.write(schema | {"type": each}, depth) for each in kind)
        if kind == "array" and "prefixItems" in schema:
            return f"[{', '.join(self.write(item, depth + 1) for item in schema['prefixItems'])}]"
        if kind == "array":
            return f"Array<{self.write(schema.get('items'), depth + 1)}>"
        return self._object(schema, depth + 1) if kind == "object" else _PRIMITIVES.get(str(kind), "any")

    def _object(self, schema: JsonObject, depth: int) -> str:
        if "properties" not in schema:
            return f"Record<string, {self.write(schema.get('additionalProperties'), depth)}>"
        members = []
        for name, member in schema["properties"].items():
            about = member if isinstance(member, dict) else {}
            default = f" Default: {encode(about['default']).decode()}" if about.get("default") is not None else ""
            optional = "" if name in schema.get("required", ()) else "?"
            comment = _comment(f"{about.get('description', '')}{default}")
            members.append(f"{comment}{_key(name)}{optional}: {self.write(member, depth)}")
        return f"{{ {'; '.join(members)} }}" if members else "{}"

    def _refer(self, definition: str, depth: int) -> str:
        if definition not in self._definitions:
            return "any"
        if definition not in self._names:
            name = definition if _is_word(definition) else "Type"
            name = self._names[definition] = f"{name}{len(self._types)}" if name in self._types else name
            self._types[name] = "any"  # The name is taken from here on, also while a recursive type is written.
            self._types[name] = self.write(self._definitions[definition], depth + 1)
        return self._names[definition]


def _comment(text: str) -> str:
    return f"/** {text.strip().replace('*/', '* /')} */ " if text.strip() else ""


def _key(name: str) -> str:
    return name if _is_word(name) else encode(name).decode()
