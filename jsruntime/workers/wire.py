"""What the host and a worker say to each other: msgpack arrays, each after four bytes that give its length.

    to the worker   [STEP, session, loops number or None, loops or None, inputs, allowance]
                    [CLOSE, session]
                    [PREPARE, 0, loops number, loops]
    to the host     [version, {measure: None or why it is not active}]    once, first
                    [outcome, text, seconds]                              for each STEP, in order

A session's first step gives the number of its loops, and their text if this worker has not had it yet.
"""

from __future__ import annotations

import struct
import zlib

import msgpack

from greenroom.jsruntime.context import prelude

STEP, CLOSE, PREPARE = range(3)
EFFECTS, BREACH, FAILED, EVICTED = range(4)
HEADER = struct.Struct(">I")

_REVISION = 2


def version() -> str:
    """It differs between the two sides if Greenroom was upgraded under a running host."""
    return f"{_REVISION}.{zlib.crc32(prelude().encode()):08x}"


def frame(*message: object) -> bytes:
    body: bytes = msgpack.packb(message)
    return HEADER.pack(len(body)) + body
