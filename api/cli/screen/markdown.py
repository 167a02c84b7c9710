"""Markdown that arrives in pieces. A finished block is printed once, and only the open one is drawn again."""

from __future__ import annotations

from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

from greenroom.cli.screen.painter import Painter
from greenroom.cli.terminal import as_text

_PREVIEW_CHARS = 3_000
_MAX_STYLED_CHARS = 50_000
"""Highlighting and wrapping a larger block would freeze the keyboard for seconds."""
_MAX_DEPTH = 12
"""Deeper lists and quotes leave their text no room."""


def _parser() -> MarkdownIt:
    """Rich would drop HTML such as the `<T>` of `Vec<T>`, the definitions of links, and images' addresses."""
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    return parser.disable(["reference", "image", "autolink"])


_WHOLE, _BLOCKS = _parser(), _parser().disable("inline")


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """It has no margin, so that it can be copied."""
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text  # Rich would centre it.


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _WHOLE.parse(text)
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":  # In a chat, a new line is meant as one.
                    child.type = "hardbreak"


def _render(painter: Painter, block: str) -> list[str]:
    block = as_text(block.replace("\r\n", "\n").rstrip("\r\n "))
    markdown = _Markdown(block) if len(block) <= _MAX_STYLED_CHARS else None
    if markdown is None or any(token.level > _MAX_DEPTH for token in markdown.parsed):
        return painter.lines(block)
    lines = painter.render(markdown)
    filled = [index for index, line in enumerate(lines) if line]
    return ["", *lines[filled[0] : filled[-1] + 1]] if filled else []


class MarkdownStream:
    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._pieces: list[str] = []
        self._parsed_chars = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def finished(self) -> list[str]:
        """The lines of the blocks that have ended since the last call."""
        text = self._text()
        end = text.rfind("\n") + 1  # Half a line may seem to start a block that the whole line does not.
        if end <= self._parsed_chars * 1.05:  # This keeps the cost of one very long block in step with its length.
            return []
        *blocks, last = _split(text[:end])
        self._pieces, self._parsed_chars = [last + text[end:]], len(last)
        return [line for block in blocks for line in _render(self._painter, block)]

    def preview(self) -> list[str]:
        """The open block, or the end of a long one."""
        text = self._text()
        if len(text) > _PREVIEW_CHARS:
            return self._painter.lines(text[-_PREVIEW_CHARS:])
        return _render(self._painter, text) if text else []

    def close(self) -> list[str]:
        """The lines of all that is left."""
        blocks = _split(self._text())
        self._pieces, self._parsed_chars = [], 0
        return [line for block in blocks for line in _render(self._painter, block)]

    def _text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]


def _split(text: str) -> list[str]:
    """The top-level blocks, of which there is at least one."""
    lines = text.split("\n")
    # The parser would count a lone CR as a line end.
    tokens = _BLOCKS.parse(text.replace("\r\n", "\n").replace("\r", "?"))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map][1:]
    return ["\n".join(lines[start:stop]) for start, stop in zip([0, *starts], [*starts, len(lines)], strict=True)]
