"""What starts a turn without a chat: the options `schedules` and `signals`."""

from __future__ import annotations

from typing import Any

from greenroom.handlers.effect import Effect, Handler, Held, TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.features.triggers.schedule import MAX_SCHEDULES, TOOL_TURN, Schedule, run_tool
from greenroom.handlers.features.triggers.signal import SIGNAL_TURN, Signal, run_handler, send_signal
from greenroom.handlers.options import Options, expect
from greenroom.protocol.data import Json
from greenroom.protocol.errors import ScriptError, UsageError

__all__ = ["Schedule", "Signal", "feature"]

_WORK = {SIGNAL_TURN: run_handler, TOOL_TURN: run_tool}


def feature(options: Options) -> Feature:
    kinds = {"signals": Signal, "schedules": Schedule}
    read = {name: _read(name, options.given[name], kind) for name, kind in kinds.items() if name in options.given}
    for triggers in read.values():
        for trigger in triggers:
            trigger.check_against(options)
    if len(read.get("schedules", ())) > MAX_SCHEDULES:
        raise UsageError(f"an agent has at most {MAX_SCHEDULES} schedules")
    effects: dict[str, Handler] = {"trigger": _work, "signal": send_signal}
    return Feature(given=read, scripts=("triggers",), effects=effects, conclude=_conclude, reads_history=False)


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


async def _conclude(turn: TurnView, value: Json) -> Json:
    held = turn.results.get(str(value)) if turn.function in _WORK else None
    return held.value if isinstance(held, Held) else value
