"""A definition laid over its templates, with its options filled in."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from greenroom.definitions.errors import blame, wrong
from greenroom.definitions.fields import FILES, REQUIRED, check
from greenroom.definitions.sources import SUFFIXES, parse, read_beside
from greenroom.handlers.features.skills.files import MAX_FILE_BYTES, FileReader
from greenroom.protocol.data import Json, JsonObject

_MERGED = ("settings", "limits", "signals", "options")
_PLACEHOLDER = re.compile(r"\{\{ ?(\w+) ?\}\}")
_MAX_TEMPLATES = 8


class Definition:
    """Checked fields, each of which knows the file that it came from."""

    def __init__(self, label: str, data: Json, folder: Path | None, reader: FileReader) -> None:
        self.label = label
        self._reader = reader
        self.fields: JsonObject = {}
        self._origins: dict[str, str] = {}
        for origin, layer in reversed(_layers(label, data, folder, reader)):
            self._lay(origin, layer, folder)
        for name in REQUIRED:
            if name not in self.fields:
                raise wrong(label, name, f"it is missing; a definition needs {', '.join(REQUIRED)}")
        for name, value in self.fields.get("options", {}).items():
            if value is None:
                raise wrong(label, f"options.{name}", "the template gives it no default, so it needs a value")
        for name in ("name", "description", "goal", "system"):
            if name in self.fields:
                self.fields[name] = self._fill(name, self.fields[name])
        for index, schedule in enumerate(self.fields.get("schedules", ())):
            if schedule.get("prompt") is not None:
                schedule["prompt"] = self._fill(f"schedules.{index}.prompt", schedule["prompt"])

    def origin(self, field: str) -> str:
        return self._origins.get(field.partition(".")[0], self.label)

    def _lay(self, origin: str, layer: JsonObject, folder: Path | None) -> None:
        is_template = origin != self.label
        if is_template:
            layer.pop("id", None)
        elif layer.get("template") and (
            unknown := (layer.get("options") or {}).keys() - self.fields.get("options", {})
        ):
            known = ", ".join(self.fields.get("options", {})) or "none"
            raise wrong(origin, f"options.{min(unknown)}", f"the template has no such option; it has {known}")
        for name, value in layer.items():
            self._origins[name] = origin
            if value is None:
                self.fields.pop(name, None)
            elif name in _MERGED:
                self.fields[name] = self.fields.get(name, {}) | value
            elif name in FILES and isinstance(value, dict):
                with blame(origin, name):
                    self.fields[name] = read_beside(folder, value["file"], FILES[name], self._reader)
            else:
                self.fields[name] = value

    def _fill(self, field: str, text: str) -> str:
        values = {name: str(value) for name, value in self.fields.get("options", {}).items()}
        uses = Counter(_PLACEHOLDER.findall(text))
        added = sum(len(values.get(name, "")) * count for name, count in uses.items())
        if added > MAX_FILE_BYTES:
            raise wrong(self.origin(field), field, f"its options would add over {MAX_FILE_BYTES} characters")
        with blame(self.origin(field), field):
            self._reader.count(added)
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def _layers(label: str, data: Json, folder: Path | None, reader: FileReader) -> list[tuple[str, JsonObject]]:
    """The definition, then its template, then that one's."""
    layers = [(label, check(label, data))]
    while template := layers[-1][1].get("template"):
        if len(layers) > _MAX_TEMPLATES:
            raise wrong(label, "template", f"its templates form a circle, or a chain of more than {_MAX_TEMPLATES}")
        with blame(layers[-1][0], "template"):
            text = read_beside(folder, template, SUFFIXES, reader)
        origin = f"{label}, in its template {template}"
        layers.append((origin, check(origin, parse(origin, text))))
    return layers
