"""Evaluating code inside the running application, on a thread of its own."""

from __future__ import annotations

import asyncio
import builtins
import ctypes
import io
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from greenroom.handlers.features.code_tools.evaluation.evaluator import Evaluator
from greenroom.handlers.features.code_tools.evaluation.repl import MAX_OUTPUT, CellRunner, ToolProxy
from greenroom.protocol.data import Json, JsonObject


class InApplication(Evaluator):
    """Its variables are never stored, because opening a stored value would run code in the host."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        super().__init__()
        self._namespace = namespace
        self._worker: _Worker | None = None

    async def start(self) -> None:
        if self._worker is None:
            self.revision, self._replies = "", asyncio.Queue()
            loop, put = asyncio.get_running_loop(), self._replies.put_nowait
            self._worker = _Worker(self._namespace, lambda reply: loop.call_soon_threadsafe(put, reply))
            self._worker.start()

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.requests.put(None)
            worker.interrupt()

    def _send(self, request: Json) -> None:
        if self._worker is None:
            self._replies.put_nowait(None)
        else:
            self._worker.requests.put(request)

    def _interrupt(self) -> None:
        if self._worker is not None:
            self._worker.interrupt()


class _Printed(io.StringIO):
    left_out = 0

    def write(self, text: str) -> int:
        kept = super().write(text[: MAX_OUTPUT - self.tell()])
        self.left_out += len(text) - kept
        return len(text)

    def text(self) -> str:
        return self.getvalue() + (f"\n[{self.left_out} characters left out]" if self.left_out else "")


class _Worker(threading.Thread):
    def __init__(self, namespace: Mapping[str, Any], reply: Callable[[JsonObject | None], object]) -> None:
        super().__init__(name="greenroom-python-eval", daemon=True)
        self.requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._namespace = namespace
        self._reply = reply
        self._printed = _Printed()
        self._lock = threading.Lock()
        self._is_in_cell = False

    def interrupt(self) -> None:
        """It takes effect at the code's next line of Python, so not during a blocking call."""
        with self._lock:
            if self._is_in_cell:
                self._raise_later(ctypes.py_object(KeyboardInterrupt))

    def run(self) -> None:
        tools = ToolProxy(self._exchange)
        # Replacing `sys.stdout` would catch what the application's other threads print.
        initial = {"__name__": "__main__", "__builtins__": vars(builtins) | {"print": self._print, "tools": tools}}
        scope: dict[str, Any] = {}
        own: dict[str, Any] = {}
        session = CellRunner(scope, tools, lambda text: self._printed.write(text), self._interruptible)
        with suppress(SystemExit):
            request = self._receive()
            while True:
                if "restore" in request:
                    own, request = {}, self._exchange({"lost": []})
                    continue
                given = {**self._namespace, **initial}
                session.bind(given | own)
                self._printed = _Printed()
                failed = session.run(request["code"])
                own = {name: value for name, value in scope.items() if name not in given or given[name] is not value}
                unstored = {name: "" for name in own if not name.startswith("__")}
                reply = {"output": self._printed.text(), "failed": failed, "stored": {}, "unstored": unstored}
                request = self._exchange(reply)
        session.close()

    def _print(self, *values: object, file: Any = None, **options: Any) -> None:
        print(*values, file=file or self._printed, **options)

    def _exchange(self, reply: JsonObject) -> Json:
        with suppress(RuntimeError):  # The loop has closed.
            self._reply(reply)
        return self._receive()

    def _receive(self) -> Json:
        if (request := self.requests.get()) is None:
            self.requests.put(None)  # The code may catch this exit, so the next wait must end too.
            raise SystemExit
        return request

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        self._is_in_cell = True
        try:
            yield
        finally:
            with self._lock:
                self._is_in_cell = False
                self._raise_later(None)

    def _raise_later(self, kind: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), kind)
