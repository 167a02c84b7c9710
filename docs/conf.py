"""Sphinx's settings. `make docs` builds the site from the pages here and from the docstrings."""

from importlib.metadata import version as installed_version

from markdown_it import MarkdownIt
from sphinx.application import Sphinx

project = "Greenroom"
release = installed_version("greenroom")
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": "BaseException,Struct,dict"}


def _render_markdown(_app: object, _what: str, _name: str, _value: object, _options: object, lines: list[str]) -> None:
    """Docstrings are Markdown, and autodoc expects reStructuredText."""
    if html := MarkdownIt(options_update={"breaks": True, "html": False}).render("\n".join(lines)):
        lines[:] = [".. raw:: html", "", *(f"   {line}" for line in html.splitlines()), ""]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _render_markdown)
