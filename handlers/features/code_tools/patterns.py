"""Matching an ast-grep pattern in one text, and filling in a replacement."""

from __future__ import annotations

import re

from ast_grep_py import SgNode, SgRoot

from greenroom.handlers.features.workspace.edits import Replacement
from greenroom.protocol.errors import ToolError

_VARIABLE = re.compile(r"(\$\$\$|\$)([A-Z_][A-Z0-9_]*)|\$\$\$")
_INDENT = re.compile(r"[ \t]*")
_STAND_IN = "greenroom_variable"


class Pattern:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        try:
            _parse("").find(pattern=pattern)
        except RuntimeError as error:
            cause = str(error).partition("Stack backtrace")[0].strip().rpartition("2: ")[2]
            raise ToolError(f"The pattern must be one Python expression or statement. {cause:.300}") from None
        tree = _parse(_VARIABLE.sub(_STAND_IN, pattern))
        self.is_malformed = tree.find(kind="ERROR") is not None
        self._words = {node.text() for node in tree.find_all(kind="identifier") if _STAND_IN not in node.text()}

    def find(self, text: str) -> list[SgNode]:
        # Parsing takes nearly all the time, and most files lack one of the pattern's names.
        return _parse(text).find_all(pattern=self._pattern) if all(word in text for word in self._words) else []

    def check_replacement(self, replacement: str) -> None:
        """Python has no `$` outside strings and comments, so anywhere else it must be one of the pattern's."""
        captured = {found[2]: found[0] for found in _VARIABLE.finditer(self._pattern) if found[2]}
        for found in _VARIABLE.finditer(replacement):
            if captured.get(found[2], found[0]) != found[0]:
                raise ToolError(f"The replacement has {found[0]} where the pattern has {captured[found[2]]}.")
        marked = _parse(_VARIABLE.sub(lambda found: "x" if found[2] in captured else _STAND_IN, replacement))
        if marked.find(kind="identifier", regex=_STAND_IN):
            known = ", ".join(captured.values()) or "none"
            raise ToolError(f"The replacement has a variable that the pattern does not capture. It captures: {known}.")

    def edits(self, text: str, replacement: str) -> tuple[list[Replacement], int]:
        """An edit for each match, and how many matches were left because they lie inside another."""
        matches = self.find(text)
        if not matches:
            return [], 0
        names = {found[0] for found in _VARIABLE.finditer(self._pattern) if found[2]}
        newline = "\r\n" if "\r\n" in text else "\n"
        replacement = replacement.replace("\r\n", "\n").replace("\n", newline)
        strings = _strings(_parse(_VARIABLE.sub(lambda found: "x" * len(found[0]), replacement)))
        edits: list[Replacement] = []
        for match in matches:
            start, end = _span(match)
            if not edits or start >= edits[-1].end:
                edits.append(Replacement(start, end, _fill(replacement, strings, names, match, text, newline)))
        return edits, len(matches) - len(edits)


def _fill(
    template: str, strings: list[tuple[int, int]], names: set[str], match: SgNode, text: str, newline: str
) -> str:
    """The binding leaves variables to its caller. Lines are indented to suit where they land."""
    indent = _indent_at(text, _span(match)[0]) if "\n" in template or "\n" in match.text() else ""
    pieces: list[str] = []
    position = 0
    for found in _VARIABLE.finditer(template):
        if found[0] not in names:
            continue
        pieces.append(_shift(template, position, found.start(), "", indent, strings))
        position = found.end()
        nodes = match.get_multiple_matches(found[2]) if found[1] == "$$$" else [match.get_match(found[2])]
        if captured := [node for node in nodes if node is not None]:
            start, end = _span(captured[0])[0], _span(captured[-1])[1]
            if text.find("\n", start, end) < 0:
                pieces.append(text[start:end])
            else:
                kept = [span for node in captured for span in _strings(node)]
                new_indent = indent + _indent_at(template, found.start())
                pieces.append(_shift(text, start, end, _indent_at(text, start), new_indent, kept))
            if captured[-1].kind() == "comment":  # It would swallow whatever follows it on the line.
                pieces.append(newline + indent)
        elif found[1] == "$":
            raise ToolError(f"{found[0]} captures nothing, so it cannot be used in the replacement.")
    return "".join(pieces) + _shift(template, position, len(template), "", indent, strings)


def _shift(text: str, start: int, end: int, old: str, new: str, strings: list[tuple[int, int]]) -> str:
    """A slice whose later lines are indented anew, except blank ones and those within a string."""
    pieces: list[str] = []
    for found in re.compile(rf"\n{old}(?![\r\n])").finditer(text, start, end):
        if not any(first < found.start() < last for first, last in strings):
            pieces += text[start : found.start()], "\n", new
            start = found.end()
    return "".join(pieces) + text[start:end]


def _indent_at(text: str, index: int) -> str:
    found = _INDENT.match(text, text.rfind("\n", 0, index) + 1)
    return found[0] if found else ""


def _strings(node: SgNode) -> list[tuple[int, int]]:
    return [_span(string) for string in node.find_all(kind="string") if "\n" in string.text()]


def _span(node: SgNode) -> tuple[int, int]:
    where = node.range()
    return where.start.index, where.end.index


def _parse(text: str) -> SgNode:
    return SgRoot(text, "python").root()
