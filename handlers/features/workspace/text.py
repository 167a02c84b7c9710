"""A file as text: showing its lines, and changing them without touching its encoding or line ends."""

from __future__ import annotations

import codecs
import difflib
import io
import re
from bisect import bisect_left
from functools import cache
from itertools import accumulate, islice

from greenroom.handlers.features.workspace.edits import Replacement, apply, common_ends
from greenroom.protocol.errors import ToolError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts with the mark of UTF-16, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_PAGE_CHARS = 30_000
_MAX_LINE_PAIRS = 4_000_000
_MAX_MATCHES = 100_000


class Text:
    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        self._mark = next(mark for mark in _MARKS if data.startswith(mark))
        try:
            self.text = data[len(self._mark) :].decode(_MARKS[self._mark], "surrogateescape")
        except UnicodeDecodeError as error:
            raise ToolError(f"{name} is not valid {error.encoding}: {error.reason}.") from None
        if "\0" in self.text:
            raise ToolError(f"{name} is not text: it has NUL bytes. UTF-16 needs a byte-order mark.")
        self._is_legacy = _UNDECODED.search(self.text) is not None
        # As for git and ripgrep, a lone CR among other line ends is only a character.
        self._newline = "\r" if "\r" in self.text and "\n" not in self.text else "\n"

    def page(self, offset: int, limit: int) -> str:
        """Numbered lines, from the line `offset`."""
        plain = self._plain(self.text)
        total = plain.count("\n") + (not plain.endswith("\n"))
        if not plain:
            return "[The file is empty.]"
        if offset > total:
            raise ToolError(f"{self._name} has only {total} line(s).")
        shown: list[str] = []
        size = 0
        for number, line in enumerate(islice(io.StringIO(plain), offset - 1, min(offset - 1 + limit, total)), offset):
            numbered = f"{number}\t" + line.removesuffix("\n")
            size += len(numbered) + 1
            if shown and size > _PAGE_CHARS:
                break
            shown.append(numbered)
        if (last := offset + len(shown) - 1) < total:
            shown.append(f"[Lines {offset} to {last} of {total}. Read on with offset={last + 1}.]")
        if self._is_legacy:
            shown.append("[The file is not UTF-8. Bytes that could not be read are shown as \\xNN.]")
        return printable("\n".join(shown))

    def overwrite(self, content: str) -> list[Replacement]:
        if self._is_legacy:
            raise ToolError(f"{self._name} is not UTF-8, so writing it whole would damage it. Use edit_file.")
        if self._mark:
            content = content.removeprefix("\ufeff")
        if self._newline not in self.text:  # It has no line ends to keep.
            return [Replacement(0, len(self.text), content)]
        return self._line_edits(self.text, self._plain(content), self._line_end(0))

    def replace(self, old: str, new: str, everywhere: bool) -> list[Replacement]:
        plain, old, new = self._plain(self.text), self._plain(old), self._plain(new)
        if not old or old == new:
            raise ToolError("old must not be empty, and must differ from new by more than its line ends.")
        if self._is_legacy and not new.isascii():
            raise ToolError(f"{self._name} is not UTF-8, so only ASCII text can be put in it.")
        if (first := plain.find(old)) < 0:
            raise ToolError(f"old is not in {self._name}. It must match exactly, white space included.")
        if not everywhere and (second := plain.find(old, first + 1)) >= 0:
            lines = " and ".join(str(plain.count("\n", 0, at) + 1) for at in (first, second))
            raise ToolError(
                f"old is in {self._name} more than once, first on lines {lines}. "
                "Add some of the text around it, or set replace_all."
            )
        if plain.count(old) > _MAX_MATCHES:
            raise ToolError(f"old is in {self._name} more than {_MAX_MATCHES} times, which is the limit.")
        # Where each CRLF is in the plain text, which is one character shorter for each.
        pairs = [match.start() - count for count, match in enumerate(re.finditer("\r\n", self.text))]
        line_edits = cache(self._line_edits)
        edits: list[Replacement] = []
        line_stop, line_end = -1, "\n"
        while first >= 0:
            start, end = (at + bisect_left(pairs, at) for at in (first, first + len(old)))
            if start > line_stop:  # Once a line, since one long line may hold every match.
                line_stop, line_end = self.text.find(self._newline, start) % (len(self.text) + 1), self._line_end(start)
            found = line_edits(self.text[start:end], new, line_end)
            edits += (Replacement(start + edit.start, start + edit.end, edit.text) for edit in found)
            first = plain.find(old, first + len(old))
        return edits

    def with_line_feeds(self) -> bytes:
        """As UTF-8."""
        return self._plain(self.text).encode(errors="surrogateescape")

    def encode(self, edits: list[Replacement]) -> bytes:
        return self._mark + apply(self.text, edits).encode(_MARKS[self._mark], "surrogateescape")

    def _plain(self, text: str) -> str:
        return text.replace("\r\n", "\n").replace(self._newline, "\n")

    def _line_end(self, position: int) -> str:
        """That of the line at this position, or else of the one before."""
        at = self.text.find(self._newline, position)
        at = self.text.rfind(self._newline) if at < 0 else at
        return "\r\n" if at > 0 and self.text[at - 1 : at + 1] == "\r\n" else self._newline

    def _line_edits(self, old: str, plain_new: str, line_end: str) -> list[Replacement]:
        """Edits to only those lines that differ, so that the others keep their own line ends."""
        lines = re.findall(f"[^{self._newline}]*+{self._newline}|[^{self._newline}]++", old)
        starts = [0, *accumulate(map(len, lines))]
        before, after = list(map(self._plain, lines)), io.StringIO(plain_new).readlines()
        head, tail = common_ends(before, after)
        before, after = before[head : len(before) - tail], after[head : len(after) - tail]
        spans = [(0, len(before), 0, len(after))]
        if len(before) * len(after) <= _MAX_LINE_PAIRS:  # difflib takes quadratic time.
            spans = [
                span[1:] for span in difflib.SequenceMatcher(None, before, after).get_opcodes() if span[0] != "equal"
            ]
        return [
            Replacement(starts[head + start], starts[head + end], "".join(after[first:stop]).replace("\n", line_end))
            for start, end, first, stop in spans
        ]


def printable(text: str) -> str:
    return _UNDECODED.sub(lambda match: f"\\x{ord(match[0]) - 0xDC00:02x}", text)
