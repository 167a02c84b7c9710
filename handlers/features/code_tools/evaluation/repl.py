"""The program behind `python_eval`. It reads one JSON request a line, and answers each with one line.

It runs on the project's interpreter, so it uses nothing but the standard library, and no recent syntax.
"""

from __future__ import annotations

import ast
import asyncio
import builtins
import hashlib
import importlib.util
import inspect
import json
import linecache
import os
import signal
import sys
import tempfile
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

MAX_OUTPUT = 1_000_000


class ToolError(Exception):
    """A tool that the code called has failed, or was denied."""


class ToolProxy:
    """What evaluated code knows as `tools`."""

    Error = ToolError

    def __init__(self, exchange: Callable[[Any], Any]) -> None:
        self._exchange = exchange
        self._lock = threading.Lock()
        self._is_open = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        def call(*positional: object, **arguments: object) -> Any:
            if positional:
                raise TypeError(f"tools.{name} takes its arguments by name")
            text = json.dumps([str(name), arguments], allow_nan=False)
            if len(text) > 4 * MAX_OUTPUT:
                raise ValueError(f"the arguments of a tool are limited to {4 * MAX_OUTPUT} characters of JSON")
            with self._lock:
                if not self._is_open:
                    raise ToolError("tools can be called only while a cell runs")
                kind, value = self._exchange({"call": text})
            if kind in ("error", "cancelled"):
                raise ToolError(value) if kind == "error" else KeyboardInterrupt
            return json.loads(value) if kind == "json" else value

        return call

    def __reduce__(self) -> str:
        raise TypeError("it holds one of the agent's tools")


class CellRunner:
    """Runs cells in `scope`. One that fails leaves every name bound as it was."""

    def __init__(
        self,
        scope: dict[str, Any],
        tools: ToolProxy,
        write: Callable[[str], object],
        interruptible: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._scope = scope
        self._tools = tools
        self._write = write
        self._interruptible = interruptible
        self._loop: asyncio.AbstractEventLoop | None = None
        self._names: set[str] = set()
        self.imports: set[str] = set()
        """The modules that `import` statements have named."""

    def run(self, code: str, may_call: bool = True) -> bool:
        """Write the last expression's value, or a traceback. Gives whether the code raised."""
        # By its text, so that a stored function's traceback never shows the lines of another cell.
        name = f"<cell {hashlib.sha256(code.encode(errors='replace')).hexdigest()[:6]}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        self._names.add(name)
        before = dict(self._scope)
        self._tools._is_open = may_call
        try:
            with self._interruptible():
                tree = ast.parse(code, name)
                imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import))
                self.imports.update(alias.name for node in imports for alias in node.names)
                last = tree.body[-1] if tree.body else None
                if isinstance(last, ast.Expr):
                    tree.body.pop()
                self._evaluate(tree, name, "exec")
                if isinstance(last, ast.Expr):
                    value = self._evaluate(ast.Expression(last.value), name, "eval")
                    if value is not None:
                        self._write(f"{value!r}\n")
                        self._scope["__builtins__"]["_"] = value
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != name:
                frames = frames.tb_next
            self._write("".join(traceback.format_exception(type(error), error, frames)))
            self.bind(before)
            return True
        finally:
            with self._tools._lock:  # One of the code's threads may still wait for a tool.
                self._tools._is_open = False
        return False

    def bind(self, values: dict[str, Any]) -> None:
        """Make the scope equal to `values`, in place, since the code's functions have it as their globals."""
        for name in self._scope.keys() - values.keys():
            del self._scope[name]
        self._scope.update(values)

    def close(self) -> None:
        for name in self._names:
            linecache.cache.pop(name, None)
        if self._loop is not None:
            self._loop.close()

    def _evaluate(self, tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self._scope)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # Interrupted code must not carry on during a later call.


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, _ignore)


def _ignore(*_: object) -> None:
    """Unlike `SIG_IGN`, this is not inherited by programs that the code starts."""


def _load(name: str, path: str) -> Any:
    """One of the host's files, under a name that cannot shadow a module of the project."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _take(printed: IO[bytes]) -> str:
    size = printed.seek(0, os.SEEK_END)
    printed.seek(0)
    output = printed.read(MAX_OUTPUT if size <= MAX_OUTPUT else MAX_OUTPUT // 2)
    if size > MAX_OUTPUT:
        printed.seek(size - MAX_OUTPUT // 2)
        output += b"\n[%d bytes left out]\n" % (size - MAX_OUTPUT) + printed.read(MAX_OUTPUT // 2)
    printed.seek(0)
    printed.truncate()
    return output.decode(errors="replace")


def main() -> None:
    signal.signal(signal.SIGINT, _ignore)
    _load("_greenroom_cloudpickle", sys.argv.pop())
    pickling = _load("_greenroom_pickling", sys.argv.pop())
    sources = _load("_greenroom_staleness", sys.argv.pop()).Sources(os.getcwd())
    sys.path.insert(0, os.getcwd())
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")

    def exchange(reply: object) -> Any:
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
        return json.loads(requests.readline() or os._exit(0))

    # A real module, since pickle and dataclasses look a class's module up by name.
    scope = vars(module := types.ModuleType("__main__"))
    sys.modules["__main__"], scope["__builtins__"] = module, vars(builtins)
    tools = vars(builtins)["tools"] = ToolProxy(exchange)
    # By descriptor, so that what C code and child processes print is caught too, and cannot pass for an answer.
    with open(os.devnull) as nothing, tempfile.TemporaryFile(buffering=0) as printed:
        os.dup2(nothing.fileno(), 0)
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        session = CellRunner(
            scope, tools, lambda text: printed.write(text.encode(errors="backslashreplace")), _heeding_ctrl_c
        )
        failed = session.run(json.loads(requests.readline())["startup"], may_call=False)
        variables = pickling.Variables(scope, session.imports)
        reply = {"failed": failed}
        while True:
            request = exchange({"output": _take(printed), **reply})
            if "restore" in request:
                session.bind(variables.initial)
                reply = {"lost": variables.restore(request["restore"])}
                continue
            sources.changed()  # The cell may reload them.
            if session.run(request["code"]):
                reply = {"failed": True}
            else:
                reply = {"failed": False, **variables.save(request["budget"])}
            reply["stale"] = sources.stale_modules()


if __name__ == "__main__":
    main()
