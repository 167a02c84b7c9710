"""`output=`: answers that match a type or a JSON Schema."""

from __future__ import annotations

import re
from typing import Any

from greenroom.handlers.schema import Invalid, Schema
from greenroom.protocol.data import JsonObject, encode, parse

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    """Asks for JSON in words, for any model, and in `prompt["output"]`, for providers with a mode for it."""

    def __init__(self, source: object) -> None:
        self._schema = Schema(source, "output")
        self._instruction = (
            "Give your final answer as JSON alone, with no other text, matching this JSON Schema:\n"
            + encode(self._schema.json).decode()
        )

    def request(self, prompt: JsonObject) -> None:
        prompt["system"] = f"{prompt['system']}\n\n{self._instruction}".lstrip()
        prompt["output"] = self._schema.json

    def read(self, text: str) -> Any:
        """The validated value. Raises `Invalid`."""
        fenced = None if text.lstrip().startswith(("{", "[", '"')) else _FENCED.search(text)
        try:
            data = parse(fenced[1] if fenced else text)
        except ValueError as error:
            raise Invalid(f"it is not JSON: {error}") from None
        return self._schema.validate(data)
