"""Cutting a response's bytes into events."""

from __future__ import annotations


class ServerSentEvents:
    """Splits on bytes, because U+2028 and its like are legal inside JSON strings but end a line of text."""

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that these bytes complete."""
        lines = received.split(b"\n")
        if self._partial_line and len(lines) > 1:
            lines[0] = b"".join((*self._partial_line, lines[0]))
            self._partial_line.clear()
        if rest := lines.pop():
            self._partial_line.append(rest)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and line in (b"", b"\r"):
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events
