"""Prompt templates: `review.md` is the command `/review`."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from greenroom.handlers.features.skills.commands import Entry, SlashCommand
from greenroom.handlers.features.skills.files import entries, to_paths
from greenroom.handlers.features.skills.markdown import Document
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import LimitExceeded, UsageError

# `$10` and `$1.50` are prices.
_PLACEHOLDER = re.compile(r"\\(\$)|\$(ARGUMENTS\b|[1-9](?![.,]?\d))")
# Not `shlex`, which fails on the apostrophe in "don't" and drops the backslashes of a Windows path.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_MAX_EXPANDED_CHARS = 32_000_000
_DESCRIPTION_CHARS = 100


class Templates:
    def __init__(self, given: object) -> None:
        self.commands = [
            _Template(file).entry
            for path in to_paths("prompts", given)
            for file in (filter(_is_template, entries(path)) if path.is_dir() else [path])
        ]


def _is_template(path: Path) -> bool:
    return path.suffix.lower() == ".md" and path.stem.lower() != "readme"


class _Template:
    def __init__(self, path: Path) -> None:
        document = Document(path)
        if not document.body:
            raise UsageError(f"{path}: the template has no text")
        self._text = document.body
        self._used = [match[2] for match in _PLACEHOLDER.finditer(self._text) if match[2]]
        self._needs = max((int(name) for name in self._used if name.isdigit()), default=0)
        description = document.field("description") or self._text.partition("\n")[0].strip("# ")[:_DESCRIPTION_CHARS]
        hint = document.field("argument-hint")
        name = unicodedata.normalize("NFC", path.stem)  # A Mac may store an accent apart from its letter.
        self.entry = Entry(SlashCommand(name, description, hint, "template", clean_text(str(path))), self._expand)

    def _expand(self, arguments: str) -> str:
        values, rest = {"ARGUMENTS": arguments}, arguments
        for number in range(1, self._needs + 1):
            if (word := _WORD.match(rest)) is None:
                command = self.entry.command
                usage = f" ({command.hint})" if command.hint else ""
                needs = f"{self._needs} argument{'s' * (self._needs > 1)}"
                raise UsageError(f"/{command.name} needs {needs}{usage}; got {number - 1}")
            values[str(number)], rest = word[word.lastindex or 0], rest[word.end() :].lstrip()
        if sum(len(values[name]) for name in self._used) > _MAX_EXPANDED_CHARS:
            raise LimitExceeded(f"/{self.entry.command.name} would expand past {_MAX_EXPANDED_CHARS} characters")
        text = _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], self._text)
        if rest and "ARGUMENTS" not in self._used:  # Nothing that the user typed is dropped.
            text += f"\n\n{rest}"
        if not text.strip():
            raise UsageError(f"/{self.entry.command.name} needs arguments, or its message is empty")
        return text
