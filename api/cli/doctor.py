"""`greenroom doctor`. It prints no key, contacts no provider, and makes no store."""

from __future__ import annotations

import argparse
import asyncio
import os
import platform
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Literal, NamedTuple

from greenroom.cli.storage import add_store_argument, default_file, open_runtime
from greenroom.cli.terminal import as_text
from greenroom.handlers.providers.formats.anthropic import Anthropic
from greenroom.handlers.providers.formats.gemini import Gemini
from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.model import model
from greenroom.jsruntime import Engines
from greenroom.protocol.errors import Error, UsageError, describe
from greenroom.runtime import Runtime

_SECONDS = 60
_VENDORS = {"openai": OpenAIChat, "anthropic": Anthropic, "gemini": Gemini}
_NOT_FEATURES = ("all", "test", "lint")
_REINSTALL = "Reinstall Greenroom and its dependencies: pip install --force-reinstall ."
_HARDENING_ADVICE = {"seccomp": "On Linux, install libseccomp (Debian: libseccomp2) and the package pyseccomp."}


class Finding(NamedTuple):
    level: Literal["ok", "absent", "warning", "FAILED"]
    text: str
    advice: str = ""


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add_store_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    checks: list[tuple[str, Callable[[], Iterator[Finding]], str]] = [
        ("engine", _engine, _REINSTALL),
        ("workers", _workers, "Scripts and code mode need this Python to be able to start a child process."),
        ("store", partial(_store, arguments.store), "Check --store or $GREENROOM_STORE, and $GREENROOM_KEY."),
        ("keys", _keys, _REINSTALL),
        ("extras", _extras, _REINSTALL),
    ]
    failures = 0
    for subject, check, advice in checks:
        for finding in _findings(check, advice):
            failures += finding.level == "FAILED"
            print(f"{finding.level:8}{subject:9}{as_text(finding.text)}", flush=True)
            if finding.advice:
                print(textwrap.indent(finding.advice, " " * 17))
    print(f"\n{failures} to mend." if failures else "\nNothing to mend.")
    return int(failures > 0)


def _findings(check: Callable[[], Iterator[Finding]], advice: str) -> Iterator[Finding]:
    """One broken part must not hide the state of the others."""
    try:
        yield from check()
    except Exception as error:
        yield Finding("FAILED", describe(error, kind=not isinstance(error, Error)), advice)


def _engine() -> Iterator[Finding]:
    with Runtime() as runtime:
        runtime.spawn("doctor").chat("Hello", timeout=_SECONDS)
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("greenroom", "quickjs-ng", "pykka"))
    yield Finding("ok", f"an agent ran a turn (Python {platform.python_version()}, {versions})")


def _workers() -> Iterator[Finding]:
    async def start_one() -> dict[str, str | None]:
        engines = Engines()
        try:
            return await asyncio.wait_for(engines.check(), _SECONDS)
        finally:
            await engines.close()

    measures = asyncio.run(start_one())
    active = ", ".join(name for name, problem in measures.items() if problem is None)
    yield Finding("ok", f"a worker started, with {active or 'no hardening'}")
    for name, problem in measures.items():
        if problem is not None:
            advice = _HARDENING_ADVICE.get(name, "Run untrusted scripts on Linux, where the system allows it.")
            yield Finding("warning", f"no {name}: {problem}", advice)


def _store(location: str | None) -> Iterator[Finding]:
    if location is None and not os.environ.get("GREENROOM_STORE") and not os.path.exists(default_file(False)):
        yield Finding("absent", f"none yet; greenroom chat will make {default_file(False)}")
        return
    with open_runtime(location, create=False) as runtime:
        questions = runtime.pending()
    yield Finding("ok", f"it can be read, and has {len(questions)} open question(s)")


def _keys() -> Iterator[Finding]:
    for prefix, vendor in _VENDORS.items():
        try:
            model(f"{prefix}:any")  # This reads the variables just as an agent would, and sends nothing.
        except UsageError as error:
            yield Finding("FAILED", f"{prefix}: {error}", "Correct the variable, or unset it.")
            continue
        variable = next((name for name in vendor.key_variables if os.environ.get(name)), None)
        if variable is None:
            yield Finding("absent", f"{prefix}: set {vendor.key_variables[0]} to use it")
        elif not re.fullmatch(r"[^\s'\"]+", os.environ[variable].strip()):
            advice = "Set it to the key alone."
            yield Finding("warning", f"{prefix}: {variable} is blank, or holds a space or a quotation mark", advice)
        else:
            elsewhere = vendor.base_url_variable if os.environ.get(vendor.base_url_variable or "") else None
            yield Finding("ok", f"{prefix}: {variable} is set" + (f", and goes to ${elsewhere}" if elsewhere else ""))


def _extras() -> Iterator[Finding]:
    packages: dict[str, list[str]] = {}
    for requirement in metadata.requires("greenroom") or ():
        found = re.match(r"([\w.-]+).*extra == ['\"]([\w-]+)", requirement)
        if found and found[2] not in _NOT_FEATURES:
            packages.setdefault(found[2], []).append(found[1])
    for extra, names in packages.items():
        try:
            yield Finding("ok", f"{extra}: " + ", ".join(f"{name} {metadata.version(name)}" for name in names))
        except metadata.PackageNotFoundError as error:
            yield Finding("absent", f"{extra}: needs {error.name}; to use it, pip install '.[{extra}]'")
