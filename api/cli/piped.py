"""Reading input that a program sends: UTF-8 whatever the locale, in lines of a limited length."""

from __future__ import annotations

import io
import re
from typing import TextIO

from greenroom.protocol.errors import LimitExceeded, UsageError
from greenroom.protocol.limits import MB

MAX_LINE_MB = 32

# Bytes that did not decode, and the NULs that fill UTF-16, which are valid UTF-8.
_NOT_UTF8 = re.compile(r"[\x00\udc80-\udcff]")


class PipedLines:
    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):
            # Strict decoding would fail a whole block, and with it the good lines before the bad one.
            stream.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
        self._stream = stream
        self._number = 0

    def readline(self) -> str:
        """The next line, or at the end, an empty string."""
        line = self._stream.readline(MAX_LINE_MB * MB + 1)
        self._number += 1
        if len(line) > MAX_LINE_MB * MB:
            raise LimitExceeded(f"line {self._number} of the input is over the limit of {MAX_LINE_MB} MB")
        if _NOT_UTF8.search(line):
            raise UsageError(f"line {self._number} of the input is not UTF-8 text; save or convert it as UTF-8")
        return line
