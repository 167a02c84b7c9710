"""A Markdown file with YAML front matter."""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from greenroom.handlers.features.skills.files import read_text
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import UsageError

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_MAX_FRONT_CHARS = 16_000


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fields: dict[str, object] = {}
        text = read_text(path, str(path))
        if opening := _OPENING.match(text):
            closing = _CLOSING.search(text, opening.end())
            if closing is None:
                raise UsageError(f"{path}: the front matter has no closing line of ---")
            self._fields = self._parse(text[opening.end() : closing.start()], opening[0].count("\n") + 1)
            text = text[closing.end() :]
        self.body = text.strip()

    def field(self, name: str) -> str:
        """A field as one line of text, which is empty if the field is missing."""
        value = self._fields.get(name, "")
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = f"[{', '.join(value)}]"  # People write a hint as `[file]`, which is a list to YAML.
        if not isinstance(value, str):
            raise UsageError(f"{self.path}: {name} must be text; put its value in quotes")
        return clean_text(" ".join(value.split()))

    def _parse(self, front: str, first_line: int) -> dict[str, object]:
        if len(front) > _MAX_FRONT_CHARS:
            raise UsageError(f"{self.path}: the front matter is over the limit of {_MAX_FRONT_CHARS} characters")
        try:
            fields = yaml.load(front, yaml.BaseLoader)  # It makes only text, lists and dicts, so `no` stays a word.
        except yaml.MarkedYAMLError as error:
            line = first_line + (error.problem_mark.line if error.problem_mark else 0)
            raise UsageError(
                f"{self.path}, line {line}: the front matter is not YAML: {error.problem}. "
                "A value that holds ': ' or brackets needs quotes"
            ) from None
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            raise UsageError(f"{self.path}: the front matter is not YAML: {error}") from None
        if not isinstance(fields, dict | None):
            raise UsageError(f"{self.path}: the front matter must be lines of `name: value`")
        return fields or {}
