"""Prompt templates: `review.md` is the command `/review`, and `git/commit.md` is `/git:commit`."""

from __future__ import annotations

import tomllib
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from greenroom.handlers.features.skills.commands import Invocable, SlashCommand, check_name
from greenroom.handlers.features.skills.loading import load_all, walk
from greenroom.handlers.features.skills.markdown import MarkdownFile, first_line
from greenroom.handlers.features.skills.placeholders import Placeholders
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log

_SUFFIXES = (".md", ".toml")


class Templates:
    def __init__(self, given: object) -> None:
        templates = load_all("prompts", given, _find, _Template, "No file's name ends in .md or .toml")
        self.commands = [template.entry for template in templates.values()]


def _find(folder: Path) -> Iterator[Path]:
    for paths in walk(folder, links=True):
        for path in paths:
            if path.suffix.lower() in _SUFFIXES and path.stem.lower() != "readme":
                yield path
            elif path.name.lower().endswith(".md.txt"):
                log(WARNING, "file left out", reason=f"{path}: a template's name must end in .md")


class _Template:
    def __init__(self, folder: Path, path: Path, text: str) -> None:
        self.path = path
        # A Mac may store an accent apart from its letter.
        self.name = unicodedata.normalize("NFC", ":".join((*path.parent.relative_to(folder).parts, path.stem)))
        check_name(self.name, path)
        hint, names = "", []
        if path.suffix.lower() == ".toml":
            self.body, description = _read_toml(path, text)
            text = self.body.replace("$", "\\$")  # Its only placeholder is {{args}}.
        else:
            document = MarkdownFile(path, text)
            self.body, description = document.body, document.field("description")
            text = self.body
            hint, names = document.field("argument-hint"), document.words("arguments")
        if not self.body:
            raise UsageError(f"{path}: the template has no text")
        self._parse = partial(Placeholders, self.name, text, hint, names, is_skill=False)
        description = description or first_line(self.body)
        self.entry = Invocable(
            SlashCommand(self.name, description, hint, "template", clean_text(str(path))), self._expand
        )

    def _expand(self, arguments: str) -> str:
        text, rest = self._parse().fill(arguments)
        if rest:  # Nothing that the user typed is dropped.
            text += f"\n\n{rest}"
        if not text.strip():
            raise UsageError(f"/{self.name} needs arguments, or its message is empty")
        return text


def _read_toml(path: Path, text: str) -> tuple[str, str]:
    """The prompt and description of a command in Gemini CLI's format."""
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not TOML: {error}") from None
    prompt, description = fields.get("prompt"), fields.get("description", "")
    if not (isinstance(prompt, str) and isinstance(description, str)):
        raise UsageError(f"{path}: it needs a prompt, which like its description must be text")
    return prompt.strip(), " ".join(description.split())
