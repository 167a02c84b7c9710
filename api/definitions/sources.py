"""Finding definitions, and reading them as JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import rapidjson

from greenroom.definitions.errors import blame, wrong
from greenroom.handlers.features.skills.files import MAX_FILE_BYTES, FileReader, entries, inside, to_paths
from greenroom.protocol.data import Json, JsonObject, clean_text
from greenroom.protocol.errors import UsageError

SUFFIXES = (".json", ".jsonc")

_JSON_TEXT = re.compile(r"[\ufeff\s]*(?:\{|\[\s*[{\]/]|/\*|//.*\n|\Z)")
_PARSE_ERROR = re.compile(r"Parse error at offset (\d+): (.*)")
_MAX_DEPTH = 64


@dataclass(frozen=True)
class DefinitionSource:
    """A file or JSON text, with the folder that its definitions may read."""

    label: str
    path: Path | None = None
    text: str = ""
    is_named: bool = False
    """Whether the application named this very file, so that a link is followed wherever it leads."""

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def read(self, reader: FileReader) -> Json:
        with blame(self.label):
            if self.path is not None:
                path = self.path if self.is_named else inside(self.path.parent, self.path.name)
                return parse(self.label, reader.read(path, "the file"))
            if len(self.text) > MAX_FILE_BYTES:
                raise UsageError(f"it is over the limit of {MAX_FILE_BYTES} characters")
            return parse(self.label, clean_text(self.text.removeprefix("\ufeff")))


def find(given: object) -> Iterator[DefinitionSource]:
    if isinstance(given, str) and _JSON_TEXT.match(given) and not os.path.exists(given):
        yield DefinitionSource("the JSON text", text=given)
        return
    for path in to_paths("source", given):
        if not path.is_dir():
            yield DefinitionSource(str(path), path, is_named=True)
            continue
        files = [file for file in entries(path) if file.suffix.lower() in SUFFIXES and file.name[0] != "_"]
        if not files:
            raise UsageError(f"the folder {path} has no definitions: no file's name ends in {' or '.join(SUFFIXES)}")
        yield from (DefinitionSource(str(file), file) for file in files)


def read_beside(folder: Path | None, relative: str, suffixes: tuple[str, ...], reader: FileReader) -> str:
    """A file that a definition names. Only the expected kinds are read, since keys are often kept nearby."""
    if folder is None:
        raise UsageError(f"JSON text has no folder, so it cannot name the file {relative!r:.200}")
    path = inside(folder, relative)
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{relative!r:.200} must be a {' or '.join(suffixes)} file")
    return reader.read(path, f"{relative!r:.200}")


def parse(label: str, text: str) -> Json:
    decoder = _Decoder(number_mode=rapidjson.NM_NONE, parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    try:
        with blame(label):
            data = decoder(text)
    except rapidjson.JSONDecodeError as error:
        found = _PARSE_ERROR.match(str(error))
        assert found is not None
        line = text.encode().count(b"\n", 0, int(found[1])) + 1
        raise wrong(label, "", f"line {line} is not JSON: {found[2]}") from None
    except RecursionError:
        raise wrong(label, "", f"it is nested more than {_MAX_DEPTH} deep") from None
    except UsageError:
        raise
    except ValueError as error:  # Such as a number with thousands of digits.
        raise wrong(label, "", f"it is not JSON: {error}") from None
    level = [data]
    for _ in range(_MAX_DEPTH):
        level = [item for value in level for item in _children(value)]
    if level:
        raise wrong(label, "", f"it is nested more than {_MAX_DEPTH} deep")
    return data


def _children(value: Json) -> Json:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


class _Decoder(rapidjson.Decoder):
    """Refuses a key that is given twice, where other parsers would silently keep the last."""

    def start_object(self) -> list[tuple[str, Json]]:
        return []

    def end_object(self, pairs: Json) -> JsonObject:
        found: JsonObject = {}
        for key, value in pairs:
            if key in found:
                raise UsageError(f"the field {key!r:.80} is given twice")
            found[key] = value
        return found
