"""`output=`: answers that match a type or a JSON Schema."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from greenroom.handlers.models.output.finding import find_json, without_fence
from greenroom.handlers.models.output.unions import Union
from greenroom.handlers.schema import Invalid, Schema
from greenroom.handlers.schema.previews import Previews
from greenroom.handlers.schema.shapes import Shapes, walk
from greenroom.protocol.data import Json, JsonObject, encode, parse

_INSTRUCTION = "Give your final answer as JSON alone, with no other text, matching this JSON Schema:\n"
_SHORT = 10_000


class Output:
    """Asks for JSON in words, for any model, and in `prompt["output"]`, for providers with a mode for it."""

    def __init__(self, source: object) -> None:
        self._schema = Schema(source, "output")
        self._union = Union.of(source, self._schema)
        self.json: JsonObject = self._union.json if self._union else self._schema.json
        """The schema of an answer."""
        shapes = Shapes(self._schema.json)
        self._kinds = shapes.kinds
        self._takes_text = source is str or (len(shapes.alternatives) > 1 and {"type": "string"} in shapes.alternatives)
        self.openings = "{" * ("object" in self._kinds) + "[" * ("array" in self._kinds)
        """What an answer that follows prose may begin with."""
        self._key = _envelope_key(self.json)
        if self._key and not self._takes_text:
            self.openings += "{"
        self._instruction = _INSTRUCTION + encode(self.json).decode()

    def request(self, prompt: JsonObject, takes_root: bool = True) -> None:
        """Unless the model's own mode takes this schema as a root, the answer is asked for inside an object."""
        schema, instruction = (self.json, self._instruction) if takes_root or not self._key else self._enveloped
        prompt["system"] = f"{prompt['system']}\n\n{instruction}".lstrip()
        prompt["output"] = schema

    def read(self, text: str) -> Any:
        """The validated value. Raises `Invalid`."""
        data = self._opened(self._parse(text))
        schema, data = self._union.choose(data) if self._union else (self._schema, data)
        return schema.validate(data)

    def may_block(self, text: str) -> bool:
        """Whether `read` belongs on a thread."""
        return self._schema.may_block or len(text) > _SHORT

    def named(self, value: object) -> object:
        """A value of the application's own, in the form of an answer."""
        return self._union.named(value) if self._union else value

    def read_partial(self, data: Json, previews: Previews) -> Any:
        """The value so far, from the JSON so far. It runs none of the user's validators. Raises `ValueError`."""
        if self._key and isinstance(data, dict) and not data:
            raise Invalid("it is too early to tell")
        data = self._opened(data)
        schema, data = self._union.choose_early(data) if self._union else (self._schema, data)
        return previews.read(schema, data)

    def _parse(self, text: str) -> Json:
        try:
            data = parse(text if self._takes_text and not text.lstrip().startswith("```") else without_fence(text))
        except ValueError as error:
            if (found := find_json(text, self.openings)) is not None:
                return found
            if self._takes_text and text.strip():
                return text
            raise Invalid(f"it is not JSON: {error}") from None
        is_number = isinstance(data, int | float) and self._kinds.isdisjoint(("integer", "number", "boolean"))
        return text if is_number and self._takes_text else data

    def _opened(self, data: Json) -> Json:
        return data[self._key] if isinstance(data, dict) and len(data) == 1 and self._key in data else data

    @cached_property
    def _enveloped(self) -> tuple[JsonObject, str]:
        inner = dict(self.json)
        top = {name: inner.pop(name) for name in ("$schema", "$defs") if name in inner}
        schema = top | {"type": "object", "properties": {self._key: inner}, "required": [self._key]}
        return schema, _INSTRUCTION + encode(schema).decode()


def _envelope_key(schema: JsonObject) -> str | None:
    """The only key of an object around the answer. `None` if it needs none, or could be taken for an answer itself."""
    objects = [shape for shape in Shapes(schema).alternatives if "object" in shape.get("type", "object")]
    if schema.get("type") == "object" or any("properties" not in shape for shape in objects):
        return None
    references = (part["$ref"] for part in walk(schema) if isinstance(part, dict) and "$ref" in part)
    if not all(str(reference).startswith("#/$defs/") for reference in references):
        return None  # They would point elsewhere once the schema had moved.
    key = "result"
    while any(key in shape["properties"] for shape in objects):
        key += "_"
    return key
