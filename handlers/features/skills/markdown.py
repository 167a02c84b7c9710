"""A skill's or a template's file: Markdown with YAML front matter."""

from __future__ import annotations

import difflib
import re
from pathlib import Path

import yaml

from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_MAX_FRONT_CHARS = 16_000
_SUMMARY_CHARS = 100
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_PROSE_FIELDS = ("description", "whentouse", "argumenthint")
# A field whose value is neither a block nor wholly in quotes, with the indented lines that continue it.
_UNQUOTED = re.compile(
    r"""^(?P<key>[\w-]+):[ \t]++
    (?! [|>][-+\d]*[ \t]*(?:\#.*)?$ | \# | (?:"(?:[^"\\]|\\[\s\S])*+"|'(?:[^']|'')*+')[ \t]*(?:\#.*)?$ )
    (?P<value>.+(?:\n++[ \t].*)*)""",
    re.MULTILINE | re.VERBOSE,
)
_LOOKS_LIKE_FIELD = re.compile(r"^[ \t]*+([\w -]{1,40})[:=\uff1a]", re.MULTILINE)


class MarkdownFile:
    """A field's name is matched whatever its case and its separators."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._fields: dict[str, yaml.Node] = {}
        # Without front matter, the top of the file is still searched for flags that were meant as such.
        head = text[:_MAX_FRONT_CHARS]
        if opening := _OPENING.match(text):
            closing = _CLOSING.search(text, opening.end())
            if closing is None:
                raise UsageError(f"{path}: the front matter has no closing line of ---")
            head, text = text[opening.end() : closing.start()], text[closing.end() :]
            head = head.replace("\xa0", " ")  # Text copied from a web page has no-break spaces.
            self._parse(head, opening[0].count("\n") + 1)
        elif re.match(r"[\s\u2013\u2014-]*(?:name|description|argument-hint):", text):
            log(WARNING, "front matter not read", path=str(path), reason="it must lie between two lines of ---")
        self._written = [_plain(name) for name in _LOOKS_LIKE_FIELD.findall(head)]
        self.body = text.strip()

    def field(self, name: str) -> str:
        """A field as one line of text, which is empty if the field is missing."""
        node = self._fields.get(_plain(name))
        if node is None:
            if self._fields and self._has_near_miss(name):
                log(WARNING, "field not read", path=str(self.path), reason=_near_miss(name))
            return ""
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise UsageError(f"{self.path}: {name} must be text; put its value in quotes")
        return clean_text(" ".join(word for item in items for word in item.value.split()))

    def words(self, name: str) -> list[str]:
        """A list of names, or none if the field holds anything else, as it does for some other clients."""
        node = self._fields.get(_plain(name))
        if node is None or (isinstance(node.value, list) and not all(type(n) is yaml.ScalarNode for n in node.value)):
            return []
        return re.findall(r"\w[\w-]*", self.field(name))

    def flag(self, name: str, default: bool) -> bool:
        """A flag decides who may use a skill, so one that cannot be read is an error."""
        if _plain(name) not in self._fields:
            if self._has_near_miss(name):
                raise UsageError(f"{self.path}: {_near_miss(name)}")
            return default
        if (value := self.field(name)).lower() not in _FLAGS:
            raise UsageError(f"{self.path}: {name} is true or false; got {value!r:.40}")
        return _FLAGS[value.lower()]

    def _has_near_miss(self, name: str) -> bool:
        return bool(difflib.get_close_matches(_plain(name), self._written, 1, 0.85))

    def _parse(self, front: str, first_line: int) -> None:
        """Other clients take unquoted text that YAML would refuse, or would cut off at a `#`."""
        try:
            top = compose(_UNQUOTED.sub(_quote_prose, _short(front, self.path)), self.path, first_line)
        except UsageError:
            top = compose(_UNQUOTED.sub(_quote, _short(front, self.path)), self.path, first_line)
        if top is None:
            return
        if not isinstance(top, yaml.MappingNode) or any(type(key) is not yaml.ScalarNode for key, _ in top.value):
            raise UsageError(f"{self.path}: the front matter must be lines of `name: value`")
        for key, value in top.value:
            name = _plain(key.value).replace("invokable", "invocable")  # Both spellings are in wide use.
            if name and self._fields.setdefault(name, value) is not value:
                raise UsageError(f"{self.path}: the field {key.value!r:.80} is given twice")


def compose(text: str, path: Path, first_line: int = 1) -> yaml.Node | None:
    """YAML as a tree of text, in which `no` stays a word and a repeated key can be seen."""
    try:
        top: yaml.Node | None = yaml.compose(_short(text, path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise UsageError(f"{path}, line {line}: it is not YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path}: it is not YAML: {error}") from None
    return top


def first_line(text: str) -> str:
    return text.partition("\n")[0].strip("# ")[:_SUMMARY_CHARS]


def _short(text: str, path: Path) -> str:
    if len(text) > _MAX_FRONT_CHARS:
        raise UsageError(f"{path}: its YAML is over the limit of {_MAX_FRONT_CHARS} characters")
    return text


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _near_miss(name: str) -> str:
    return f"a line looks like `{name}:`, but is misspelt, indented or not between two lines of --- at the top"


def _quote(field: re.Match[str]) -> str:
    value = field["value"] if _plain(field["key"]) in _PROSE_FIELDS else field["value"].partition(" #")[0]
    return "{}: '{}'".format(field["key"], value.replace("'", "''"))


def _quote_prose(field: re.Match[str]) -> str:
    return _quote(field) if _plain(field["key"]) in _PROSE_FIELDS else field[0]
