"""Tokens used by model calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from greenroom.protocol.data import Record
from greenroom.protocol.prices import price

TOKEN_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
PRICED = (*TOKEN_KINDS, "cache_write_1h_tokens", "web_searches")
"""All that a call is billed for, under genai-prices' names."""


class ModelCall(Record, frozen=True):
    """The tokens of one request to a model."""

    model: str | None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    host: str | None = None
    """The server that answered, which decides whose prices apply."""
    cache_write_1h_tokens: int = 0
    """The cache writes that last an hour, which cost more."""
    web_searches: int = 0

    def to_fields(self, key: str | None) -> list[Any]:
        """The fields of its record in a journal. The rare ones follow the key, and only if they are needed."""
        *usual, hour, searches = msgspec.structs.astuple(self)
        return [*usual, key, hour, searches] if hour or searches else [*usual, key]

    @staticmethod
    def from_fields(fields: Sequence[Any]) -> ModelCall:
        return ModelCall(*fields[:6], *fields[7:])

    @property
    def cost(self) -> float | None:
        """In US dollars, or `None` if the price is not known."""
        return price(self.model, self.host, {kind: getattr(self, kind) for kind in PRICED})


class Usage(Record, frozen=True):
    """Tokens used. `input_tokens` includes cache reads and writes, and `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    calls: tuple[ModelCall, ...] = ()

    @staticmethod
    def of(calls: Sequence[ModelCall]) -> Usage:
        """The sum of some model calls."""
        if not calls:
            return _NONE
        inputs = outputs = reads = writes = 0
        for call in calls:
            inputs += call.input_tokens
            outputs += call.output_tokens
            reads += call.cache_read_tokens
            writes += call.cache_write_tokens
        return Usage(inputs, outputs, reads, writes, tuple(calls))

    @property
    def cost(self) -> float | None:
        """In US dollars at today's prices. `None` if nothing was counted, or if any call's price is not known."""
        total = 0.0
        for call in self.calls:
            if (cost := call.cost) is None:
                return None
            total += cost
        return total if self.calls else None

    def __getitem__(self, name: str) -> Any:
        """`usage["input_tokens"]`, so that it reads like the usage of `Model.complete`."""
        return getattr(self, name)


class Tokens(dict[str, Any]):
    """The `usage` of `Model.complete`. It remembers its model, so that an `llm` which passes it on has a cost."""

    def __init__(self, counts: Mapping[str, Any], calls: Sequence[ModelCall] = ()) -> None:
        super().__init__(counts)
        self.calls = calls

    @property
    def cost(self) -> float | None:
        """As `Usage.cost`."""
        return Usage.of(self.calls).cost


_NONE = Usage()
