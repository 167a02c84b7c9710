"""What starts a turn without a chat: the options `schedules` and `signals`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.effect import Effect, Held, TurnView
from greenroom.handlers.features.triggers.schedule import MAX_SCHEDULES, TOOL_TURN, Schedule, run_tool
from greenroom.handlers.features.triggers.signal import SIGNAL_TURN, Signal, run_handler, send_signal
from greenroom.handlers.options import Options, expect
from greenroom.protocol.data import Json
from greenroom.protocol.errors import ScriptError, UsageError

__all__ = ["Schedule", "Signal", "apply"]

_WORK = {SIGNAL_TURN: run_handler, TOOL_TURN: run_tool}


def apply(options: Options) -> None:
    given = dict(options.given)
    for option, kind in (("signals", Signal), ("schedules", Schedule)):
        if option in given:
            given[option] = _read(option, given[option], kind)
            for trigger in given[option]:
                trigger.check_against(options)
    if len(given.get("schedules", ())) > MAX_SCHEDULES:
        raise UsageError(f"an agent has at most {MAX_SCHEDULES} schedules")
    options.given = given
    options.program = Script(options.program.loops + builtin("triggers").loops)
    options.effects = {**options.effects, "trigger": _work, "signal": send_signal}
    options.conclude = partial(_conclude, options.conclude)


def _read(option: str, value: object, kind: type) -> tuple[Any, ...]:
    description = f"a list of greenroom.{kind.__name__}"
    by_name: dict[str, Any] = {}
    for trigger in expect(option, value, list | tuple, description):
        if by_name.setdefault(expect(option, trigger, kind, description).name, trigger) is not trigger:
            raise UsageError(f"two {option} are named {trigger.name!r}")
    return tuple(by_name.values())


async def _work(effect: Effect, _payload: Json) -> Held:
    """What to do comes from the turn's request, so a script cannot forge a signal, and no number is rounded."""
    work = _WORK.get(effect.turn.function)
    if work is None:
        raise ScriptError("this turn was not started by a signal or a schedule")
    return Held(await work(effect, *effect.turn.input), effect.key)


async def _conclude(other: Callable[[TurnView, Json], Awaitable[Json]] | None, turn: TurnView, value: Json) -> Json:
    if turn.function in _WORK and isinstance(held := turn.results.get(str(value)), Held):
        return held.value
    return value if other is None else await other(turn, value)
