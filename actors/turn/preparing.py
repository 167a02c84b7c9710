"""What comes before a turn's middleware and script: its request's own settings, then what its features need."""

from __future__ import annotations

from typing import Any, Protocol

from greenroom.actors.journal.conversation import Conversation
from greenroom.handlers.effect import TurnView
from greenroom.handlers.options import Options
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import Error


class Overrides(Protocol):
    """The service for requests that have `overrides`, or whose callers attach live objects to them."""

    def keep(self, agent: str, turn_id: str, attachment: Any) -> None: ...

    def release(self, agent: str, conversation: Conversation | None) -> None:
        """Let go of what was attached to the turns that have ended, or with `None`, to all."""

    def applied(self, agent: str, turn_id: str, stored: JsonObject, attachment: Any, options: Options) -> Options:
        """The options to read the reply of an ended turn with."""

    async def prepare(self, turn: TurnView) -> None: ...


async def prepare(turn: TurnView, options: Options) -> Error | None:
    """Returns the error that fails the turn, if there is one."""
    try:
        if turn.overrides:
            await turn.service(Overrides).prepare(turn)
        for preparation in (turn.options if turn.overrides else options).preparations:
            await preparation(turn)
    except Error as error:
        return error
    except Exception as error:  # A tool set is the application's code, so it must not crash the actor.
        failure = Error(f"preparing the turn raised {type(error).__name__}")
        failure.__cause__ = error
        return failure
    return None
