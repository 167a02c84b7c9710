"""Tokens used by model calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from greenroom.protocol.data import Record


class ModelCall(Record, frozen=True):
    """The tokens of one request to a model."""

    model: str | None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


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

    def __getitem__(self, name: str) -> Any:
        """`usage["input_tokens"]`, so that it reads like the usage of `Model.complete`."""
        return getattr(self, name)


_NONE = Usage()
