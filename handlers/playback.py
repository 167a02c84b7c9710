"""Calls that reach beyond the runtime are recorded, so that a turn which is run again can be given their results."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from greenroom.handlers.effect import Effect
from greenroom.protocol.data import Json

CallKind = Literal["model", "tool", "node", "handler", "signal", "agent", "timer", "question"]

# An effect's notes
OUTSIDE = "outside"  # the kind, the name and the arguments of a call that is not a tool's or a model's
ARGUMENTS = "arguments"  # a tool's, if no message holds them
CHANGED_ARGUMENTS = "changed arguments"  # a digest of what middleware gave the tool, which may hold a key
REWRITTEN = "rewritten"  # middleware changed the result. What it was is not stored, since it may be a secret.
REWRITTEN_BY_SCRIPT = "rewritten by script"  # the same, for the chunks of a reply
GOTO = "goto"  # the nodes that a node's Command named
WINDOW = "window"  # the model's context window, when a prompt was compacted to fit it
PLAYED = "played"  # the call got a recorded result, and did not run
FAILURE = "failure "  # with a number: why a try failed

_FAILURE_CHARS = 500


async def call_outside(
    effect: Effect, kind: CallKind, name: str, arguments: Json, run: Callable[[], Awaitable[Any]], idempotent: bool
) -> Any:
    """Await `run()`, unless the turn has a recorded result for this call. The effect must end with what it gives."""
    if OUTSIDE not in effect.notes:
        effect.note(OUTSIDE, [kind, name, arguments])
    playback = effect.turn.playback
    return await (run() if playback is None else playback.call(effect, kind, name, arguments, run, idempotent))


def note_failure(effect: Effect, description: str) -> None:
    """Keep, for the timeline, why one try of a call failed."""
    number = sum(name.startswith(FAILURE) for name in effect.notes)
    effect.note(f"{FAILURE}{number}", description[:_FAILURE_CHARS])
