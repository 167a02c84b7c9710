"""What a model or a script is told of an exception that was not written for it."""

from __future__ import annotations

from greenroom.handlers.effect import TurnView
from greenroom.protocol.errors import LimitExceeded, describe
from greenroom.protocol.log import WARNING, log


def cause_for(turn: TurnView, error: Exception) -> str:
    """Its type and message. A discreet turn gets only the type, since a model can be made to repeat anything."""
    if not turn.discreet or isinstance(error, LimitExceeded):
        return describe(error)
    log(WARNING, "a failure's cause was withheld", agent=turn.agent, turn=turn.id, exc_info=error)
    return type(error).__name__
