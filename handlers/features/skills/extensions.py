"""Trusted Python files that add tools, middleware, commands and parts of the status line."""

from __future__ import annotations

import asyncio
import hashlib
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from greenroom.handlers.concurrency.calling import call, is_async, on_thread
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.skills.commands import Invocable, SlashCommand
from greenroom.handlers.features.skills.files import entries, to_paths
from greenroom.handlers.hooks import Hooks
from greenroom.handlers.invocation import invoke
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.tool import policy_of
from greenroom.handlers.tools.toolbox import to_toolbox
from greenroom.protocol.data import Json, JsonObject, clean_text, to_plain
from greenroom.protocol.errors import Error, ToolError, UsageError, describe

T = TypeVar("T")

_STATUS_SECONDS = 2

_importing = threading.RLock()


class Extension:
    """What an extension's `setup(extension)` is given. Each method returns its argument, so it can decorate."""

    def __init__(self, given: object) -> None:
        self.tools = to_toolbox(())
        self.hooks: list[object] = []
        self.commands: list[Invocable] = []
        self.status_parts: list[StatusPart] = []
        for path in to_paths("extensions", given):
            for self._file in _find(path):
                try:
                    setup = getattr(_import(self._file), "setup", None)
                    if not callable(setup) or is_async(setup):
                        raise UsageError("it needs a plain function, `def setup(extension)`")
                    setup(self)
                except (Exception, SystemExit) as error:
                    reason = describe(error, kind=not isinstance(error, UsageError))
                    raise UsageError(f"the extension {self._file} failed to load: {reason}") from error

    def tool(self, tool: T) -> T:
        """Add a function or a tool set to the agent's tools."""
        self.tools = self.tools.plus(to_toolbox([tool]))
        return tool

    def middleware(self, middleware: T) -> T:
        """Add middleware, inside the agent's own."""
        self.hooks += Hooks([middleware]).items
        return middleware

    def command(self, function: Callable[..., Any] | None = None, *, name: str | None = None, hint: str = "") -> Any:
        """Add a slash command: `function(arguments)`, or `function(arguments, context)` to get a `ToolContext`."""
        if function is None:
            return partial(self.command, name=name, hint=hint)
        if not callable(function):
            raise UsageError(f"command takes a function, and its name as name=...; got {function!r:.40}")
        count = len(inspect.signature(function).parameters)
        if count not in (1, 2):
            raise UsageError(f"a command takes (arguments) or (arguments, context); {function!r:.80} does not")
        if policy_of(function).approval:
            raise UsageError("only a tool can need approval; a command can ask with greenroom.interrupt")
        name = name or function.__name__
        description = (inspect.getdoc(function) or "").partition("\n")[0]
        command = SlashCommand(name, description, hint, "extension", clean_text(str(self._file)))
        self.commands.append(Invocable(command, run=partial(_run, name, function, count)))
        return function

    def status(self, function: Callable[..., T]) -> Callable[..., T]:
        """Add to the status line: `function()` or `function(state)` gives text, or `None` for nothing."""
        if not callable(function) or len(inspect.signature(function).parameters) > 1:
            raise UsageError(f"status takes a function of no arguments, or of the state; got {function!r:.80}")
        self.status_parts.append(StatusPart(function))
        return function


class StatusPart:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_state = bool(inspect.signature(function).parameters)

    async def text(self, state: JsonObject) -> str:
        """A fault shows in the part's own place, so that the other parts are not lost."""
        function = partial(self._function, state) if self._takes_state else self._function
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                value = await (call(function, None) if is_async(self._function) else on_thread(function))
            return "" if value is None else clean_text(str(value))
        except Exception as error:
            return f"{getattr(self._function, '__name__', 'status')}: {type(error).__name__}"


async def _run(name: str, function: Callable[..., Any], count: int, effect: Effect, arguments: str) -> Json:
    context, policy = ToolContext(effect, f"/{name}"), policy_of(function)
    try:
        value = await invoke(
            effect,
            partial(function, *(arguments, context)[:count]),
            on_loop=is_async(function),
            timeout=policy.seconds(effect),
            idempotent=policy.idempotent,
        )
    except BaseException as error:
        context.cancelled.set()
        if isinstance(error, Error) or not isinstance(error, Exception):
            raise
        raise ToolError(f"/{name} raised {type(error).__name__}") from error
    effect.turn.working_state.save(effect.turn)
    return to_plain(value, f"what /{name} returned")


def _find(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (package := path / "__init__.py").is_file():
        return [package]
    found = (entry / "__init__.py" if entry.is_dir() else entry for entry in entries(path) if entry.name[0] != "_")
    return [file for file in found if file.suffix == ".py" and file.is_file()]


def _import(file: Path) -> ModuleType:
    """Once in a process, under a name that cannot shadow another module."""
    real = file.resolve()
    name = f"greenroom_extension_{hashlib.sha256(os.fsencode(real)).hexdigest()[:16]}"
    with _importing:
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, real)
            if spec is None or spec.loader is None:
                raise UsageError("it is not a .py file")
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
