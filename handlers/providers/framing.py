"""Cutting a response's bytes into events, and decoding them.

Everything splits on bytes, because U+2028 and its like are legal inside JSON strings but end a line of text.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import ClassVar, TypeVar

import msgspec

T = TypeVar("T")


class Framing:
    """One event on each line."""

    separator: ClassVar[bytes] = b"\n"

    def __init__(self) -> None:
        self.held = bytearray()
        """The start of an event whose end has not come."""

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that these bytes complete."""
        received = received.replace(b"\r", b"")
        if held := self.held:
            searched = len(held) - 1
            held += received
            if held.find(self.separator, searched) < 0:
                return []
            received = bytes(held)
            held.clear()
        blocks = received.split(self.separator)
        held += blocks.pop()
        return self.unwrap(blocks)

    def flush(self) -> list[bytes]:
        """The last event, if the response ended without a separator."""
        return self.unwrap([bytes(self.held)]) if self.held else []

    def unwrap(self, blocks: list[bytes]) -> list[bytes]:
        return [block for block in blocks if block.strip()]


class ServerSentEvents(Framing):
    """Only the data is kept, since every format repeats an event's name inside it."""

    separator = b"\n\n"

    def feed(self, received: bytes) -> list[bytes]:
        line, _, rest = received.partition(b"\n")
        if rest == b"\n" and line[:6] == b"data: " and not self.held:  # Most reads are one whole event of one line.
            data = line[6:].rstrip(b"\r")
            return [data] if data else []
        return super().feed(received)

    def unwrap(self, blocks: list[bytes]) -> list[bytes]:
        events = []
        for block in blocks:
            head, _, last = block.rpartition(b"\n")
            if last[:6] == b"data: " and not (head and b"data:" in head):
                data = last[6:]
            elif block.lstrip().startswith(b"{"):  # Gemini reports a failure as bare JSON.
                data = block
            else:
                data = b"\n".join(line[5:].strip() for line in block.split(b"\n") if line.startswith(b"data:"))
            if data:
                events.append(data)
        return events


def decoder(kind: type[T]) -> Callable[[bytes], T]:
    """A function that reads JSON as a struct. It skips the fields that the struct lacks, which is most of the work."""
    decode = msgspec.json.Decoder(kind).decode

    def read(data: bytes) -> T:
        try:
            return decode(data)
        except msgspec.DecodeError:  # msgspec refuses half a surrogate pair, and a delta can end in one.
            return msgspec.convert(json.loads(data), kind)

    return read
