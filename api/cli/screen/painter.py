"""Turning text into coloured lines. All that the screen shows passes through here, and only colours come out."""

from __future__ import annotations

import os
from collections.abc import Callable

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from greenroom.cli.terminal import as_line, as_text

# The terminal's own sixteen colours suit its background, whether that is light or dark.
_THEME = Theme({"markdown.code": "cyan", "markdown.link_url": "underline blue"})


class Painter:
    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._console = Console(theme=_THEME, markup=False, emoji=False, highlight=False)
        self._has_colour = not os.environ.get("NO_COLOR")

    def lines(self, text: str, style: str = "", mark: str = "", gutter: str | None = None) -> list[str]:
        """All of a text, folded at the edge. `mark` starts its first line, and `gutter` each other."""
        gutter = " " * len(mark) if gutter is None else gutter
        room = max(self._width() - cell_len(gutter), 2)
        rows = [row for line in text.split("\n") for row in chop_cells(as_line(line.expandtabs(4)), room) or [""]]
        return [self._styled((gutter if index else mark) + row, Style.parse(style)) for index, row in enumerate(rows)]

    def prose(self, text: str, style: str = "", indent: int = 0) -> list[str]:
        """All of a text, wrapped between words."""
        return self.render(Padding.indent(Text(as_text(text), style), indent))

    def line(self, text: str, style: str = "") -> str:
        """One line, cut at the edge."""
        width = self._width()
        text = as_line(text[: 4 * width].expandtabs(4))
        return self._styled(
            set_cell_size(text, width - 1) + "…" if cell_len(text) > width else text, Style.parse(style)
        )

    def render(self, renderable: RenderableType) -> list[str]:
        """Text is made safe after rendering, because Markdown decodes `&#x202e;` and the like."""
        painted = []
        for line in self._console.render_lines(
            renderable, self._console.options.update_width(self._width()), pad=False
        ):
            while line and not line[-1].text.strip():  # Padding would be copied with the text.
                line.pop()
            texts = [each.text for each in line[:-1]] + [each.text.rstrip() for each in line[-1:]]
            painted.append(
                "".join(self._styled(as_line(text), each.style) for text, each in zip(texts, line, strict=True))
            )
        return painted

    def _styled(self, text: str, style: Style | None) -> str:
        if not style:
            return text
        style = style if self._has_colour else style.without_color
        return (style.update_link(None) if style.link else style).render(text, color_system=ColorSystem.STANDARD)
