"""The host's side of a place that runs one conversation's cells, one at a time."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import ToolError

_INTERRUPT_SECONDS = 5


@dataclass(slots=True)
class Cell:
    """One call of `python_eval`. While its turn is paused on a tool that it called, it waits in its evaluator."""

    id: str
    turn: str
    seconds: float | None
    """The time that it has left. Waiting for a tool is not charged."""
    phase: Literal["preparing", "running", "calling"] = "preparing"
    notice: str = ""


class Evaluator(ABC):
    """It starts on first use, and again after it has died. Use it on one loop only."""

    def __init__(self) -> None:
        self.revision: str | None = None
        """Names the version of the conversation's variables that it holds."""
        self.failed_restores = 0
        self.callers = 0
        self.cell: Cell | None = None
        self._replies: asyncio.Queue[JsonObject | None] = asyncio.Queue()
        """`None` says that it has died."""
        self._changed = asyncio.Event()
        self._stopping: asyncio.Task[None] | None = None

    @abstractmethod
    async def start(self) -> None:
        """Start it, with `revision` empty, unless it is running."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def _send(self, request: Json) -> None: ...

    @abstractmethod
    def _interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in the running code."""

    async def exchange(self, request: Json) -> JsonObject:
        """Raises `EOFError` if it dies first."""
        self._send(request)
        if (reply := await self._replies.get()) is None:
            await self.close()
            raise EOFError
        return reply

    async def acquire(self, cell: Cell) -> None:
        while (other := self.cell) is not None:
            if other.phase == "calling" and self._stopping is None:
                # Waiting here would keep the turn from pausing, if the other's tool asks a person.
                if other.turn == cell.turn:
                    raise ToolError("The code did not run, because another cell is calling a tool. Send one at a time.")
                self.abandon(other.id)
            await self._changed.wait()
        self.cell = cell

    def mark_calling(self, cell: Cell) -> None:
        cell.phase = "calling"
        self._wake()

    def release(self) -> None:
        self.cell = self._stopping = None
        self._wake()

    def abandon(self, cell_id: str) -> None:
        """Stop this cell if it has not ended."""
        if self.cell is not None and self.cell.id == cell_id and self._stopping is None:
            self._stopping = asyncio.create_task(self._stop(self.cell))

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def _stop(self, cell: Cell) -> None:
        """What is in memory is kept if the code heeds the interrupt."""
        reply = None
        try:
            if cell.phase != "preparing":  # No code may run after half a start-up.
                with suppress(OSError, TimeoutError):
                    if cell.phase == "calling":
                        self._send(["cancelled", None])
                    else:
                        self._interrupt()
                    reply = await asyncio.wait_for(self._replies.get(), _INTERRUPT_SECONDS)
            if reply is None or "call" in reply:
                await self.close()
            elif not reply["failed"]:
                self.revision = None  # It holds what a cell did that the conversation never saw.
        finally:
            self.release()
