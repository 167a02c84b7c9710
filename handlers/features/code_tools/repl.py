"""The program behind `python_eval`. It reads one JSON string of code a line, and answers each with one line.

It runs on the project's interpreter, so it uses nothing but the standard library, and no recent syntax.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import json
import linecache
import os
import signal
import sys
import tempfile
import traceback
import types
from typing import Any


class Session:
    def __init__(self) -> None:
        # A real module, since pickle and dataclasses look a class's module up by name.
        self._module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._count = 0

    def run(self, code: str) -> bool:
        """Print the last expression's value, or a traceback. Gives whether the code raised."""
        self._count += 1
        name = f"<input {self._count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                tree = ast.parse(code, name)
                last = tree.body[-1] if tree.body else None
                if isinstance(last, ast.Expr):
                    tree.body.pop()
                self._evaluate(tree, name, "exec")
                if isinstance(last, ast.Expr):
                    sys.displayhook(self._evaluate(ast.Expression(last.value), name, "eval"))
            finally:
                signal.signal(signal.SIGINT, _ignore)
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != name:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
            return True
        return False

    def _evaluate(self, tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self._module))
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # Interrupted code must not carry on during a later call.


def _ignore(*_: object) -> None:
    """Unlike `SIG_IGN`, this is not inherited by programs that the code starts."""


def main() -> None:
    limit = int(sys.argv.pop())
    signal.signal(signal.SIGINT, _ignore)
    sys.path.insert(0, os.getcwd())
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    session = Session()
    # By descriptor, so that what C code and child processes print is caught too, and cannot pass for an answer.
    with open(os.devnull) as nothing, tempfile.TemporaryFile(buffering=0) as printed:
        os.dup2(nothing.fileno(), 0)
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        for line in requests:
            failed = session.run(json.loads(line))
            size = printed.seek(0, os.SEEK_END)
            printed.seek(0)
            output = printed.read(limit if size <= limit else limit // 2)
            if size > limit:
                printed.seek(size - limit // 2)
                output += b"\n[%d bytes left out]\n" % (size - limit) + printed.read(limit // 2)
            printed.seek(0)
            printed.truncate()
            replies.write(json.dumps([output.decode(errors="replace"), failed]).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    main()
