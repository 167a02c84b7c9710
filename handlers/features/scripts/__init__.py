"""Code that is not Greenroom's own: the options `script`, `handlers` and `trusted`, and code mode."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from greenroom.handlers.feature import Feature
from greenroom.handlers.features.scripts.handlers import Handlers
from greenroom.handlers.options import Options, expect
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import UsageError

MAX_SOURCE_CHARS = 1_000_000
_is_file_name = re.compile(r"[^\n;(){}=]{1,4096}\.[cm]?[jt]s").fullmatch


@dataclass(frozen=True, slots=True)
class ScriptSource:
    """A script as it was when it was given, so that changing another option does not read its file again."""

    text: str
    filename: str


def feature(options: Options) -> Feature:
    given = options.given
    trusted = expect("trusted", given.get("trusted", False), bool, "True or False")
    read: dict[str, object] = {"handlers": Handlers(given["handlers"])} if "handlers" in given else {}
    if "script" not in given:
        return Feature(given=read)
    source = _read(given["script"])
    return Feature(
        given=read | {"script": source},
        scripts=("sandbox", "user_script"),
        source=(source.text, source.filename),
        settings={"trusted": trusted},
    )


def _read(script: object) -> ScriptSource:
    if isinstance(script, ScriptSource):
        return script
    if isinstance(script, os.PathLike):
        path = Path(script)
        if path.suffix == ".ts":
            raise UsageError(f"{path} is TypeScript; compile it first, as in `tsc --target es2023 {path.name}`")
        try:
            with path.open(encoding="utf-8-sig") as file:
                text, filename = file.read(MAX_SOURCE_CHARS + 1), path.name
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read the script {path}: {error}") from error
    else:
        text, filename = expect("script", script, str, "JavaScript source or a Path"), "script.js"
        if _is_file_name(text):
            raise UsageError(f"a str given as script is JavaScript source; for a file, pass Path({text!r})")
    if len(text) > MAX_SOURCE_CHARS:
        raise UsageError(f"the script is over the limit of {MAX_SOURCE_CHARS} characters")
    return ScriptSource(clean_text(text), clean_text(filename))
