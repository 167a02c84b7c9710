"""`output=`: answers that match a type or a JSON Schema."""

from __future__ import annotations

import re
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.schema import Invalid, Schema
from greenroom.protocol.data import JsonObject, encode, parse
from greenroom.protocol.errors import OutputError
from greenroom.protocol.limits import over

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

    def review(self, effect: Effect, reply: JsonObject) -> str | None:
        """What to tell the model if its answer is not valid. Raises once it has been told often enough."""
        if reply["stop"] == "refusal":
            raise OutputError(f"the model refused to answer: {reply['content'][:500]}")
        try:
            self.read(reply["content"])
        except Invalid as error:
            if reply["stop"] == "length":  # Another try would stop at the same place.
                raise OutputError(
                    "the model ran out of tokens before its answer was whole; raise max_tokens"
                ) from error
            tries = effect.turn.count_marked("correction") + 1
            if over(tries, effect.options.limits.output_retries):
                raise OutputError(f"the model's answer did not match `output` in {tries} tries: {error}") from error
            return f"Your answer does not match the schema: {error}. Answer again, with JSON alone."
        return None
