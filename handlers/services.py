"""What a handler can ask of the runtime, through `effect.turn.service(protocol)`. `actors/features/` supplies each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from greenroom.handlers.effect import Effect, Playback
from greenroom.handlers.options import Options
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.replies import Reply
from greenroom.protocol.tasks import Task


class Agents(Protocol):
    async def ask(
        self,
        effect: Effect,
        name: str,
        given: Json,
        *,
        function: str = "chat",
        options: Options | None = None,
        timeout: float | None = None,
    ) -> Reply:
        """Have the peer `name` run a turn or, given `options`, a fresh child, and return the finished reply.

        However often the effect runs, that turn runs once. Its events, questions and usage become this turn's, and
        cancelling the handler cancels it. Raises its error, `ToolError` if it was cancelled, or `Timeout` if it
        works for `timeout` seconds without ending or pausing.
        """

    async def signal(self, effect: Effect, agent: str, name: str, data: Json) -> None:
        """Store a signal for another agent, once however often the effect runs."""


class Playbacks(Protocol):
    def of(self, turn: Any) -> Playback | None:
        """For a turn that repeats an earlier one, or works for one that does."""


class Memories(Protocol):
    def open(self, name: object) -> Any:
        """One namespace of the runtime's memory."""

    async def discard(self, name: str) -> None:
        """Erase a namespace that will not be used again."""


class Tasks(Protocol):
    async def start(self, effect: Effect, tool: Any, arguments: JsonObject) -> str:
        """Store a call as a background task, once however often the effect runs, and give the task's id."""

    async def list(self, agent: str) -> Sequence[Task]: ...

    async def cancel(self, agent: str, task_id: str) -> bool: ...

    async def collect(self, effect: Effect) -> None:
        """Give the turn the usage, spending and changes to `state` of its agent's tasks that have ended."""

    async def wait(self, effect: Effect) -> None:
        """Return once a message has joined the turn, or no task is left. Pause if all wait for a person."""

    def remind(self, agent: str, task_id: str, starter: bytes) -> None:
        """A task has been found in the store."""

    async def stop(self, agent: str) -> None:
        """Stop working on an agent's tasks, and leave them in the store."""


class Schedules(Protocol):
    def declare(self, agent: str, options: Options, now: float) -> None:
        """Make the store agree with the option `schedules`."""

    def remind(self, agent: str, name: str, reminder: bytes) -> None:
        """A run has been found due in the store."""
