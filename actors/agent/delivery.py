"""Telling subscribers and callers that a turn has ended or paused, once that is stored."""

from __future__ import annotations

from functools import partial

from greenroom.actors.agent.replies import paused_reply, result_of
from greenroom.actors.agent.waiters import Interest, Waiters
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscribers import CallableOutlet, catch_up
from greenroom.handlers.models.final_answer import validated_output
from greenroom.protocol.errors import Error, RecoveryError, describe, flatten
from greenroom.protocol.events import Done, Failed, StatusEvent
from greenroom.protocol.log import DEBUG, WARNING, log
from greenroom.protocol.replies import Reply


def deliver(turn: RunningTurn, waiters: Waiters, ports: Ports) -> Error | None:
    """Returns an error that somebody must hear, if nobody waited for the turn."""
    answer = turn.error or _result(turn)
    if isinstance(answer, Reply):
        log(DEBUG, "turn stopped", agent=turn.agent, turn=turn.id, status=answer.status)
    else:  # A traceback helps only if it leads into the application's code.
        told: dict[str, object] = {"error": describe(answer)} if answer.__cause__ is None else {"exc_info": answer}
        log(WARNING, "turn failed", agent=turn.agent, turn=turn.id, **told)
    behind = _announce(turn, answer) if turn.sinks else None
    waiting = waiters.take(turn.id)
    unheard = answer if not waiting and isinstance(answer, RecoveryError) else None
    for request in turn.log.joined:
        waiting += waiters.take(request.id)
    if waiting and behind:
        ports.run(partial(catch_up, behind), lambda _: _settle(waiting, answer))
    else:
        _settle(waiting, answer)
    return unheard


def _announce(turn: RunningTurn, answer: Reply | Error) -> list[Outlet]:
    """Send the final events. Returns the subscribers whom the callers briefly wait for."""
    if isinstance(answer, Error):
        turn.emit(Failed, *flatten(answer))
        turn.emit(StatusEvent, "error")
    else:
        turn.emit(Done, answer)
        turn.emit(StatusEvent, "paused" if answer.status == "paused" else "idle")
    return [sink for sink in turn.fall_silent() if isinstance(sink, CallableOutlet)]


def _result(turn: RunningTurn) -> Reply | Error:
    if turn.ending == "paused":
        return paused_reply(turn.journal.conversation, turn.left_open.values(), turn.clock.now())
    ended = turn.journal.conversation.ended[turn.id]
    if turn.options.output is None or ended.status != "done":
        return result_of(ended)
    validated = validated_output(turn, turn.value)
    if turn.log.request.key is not None:  # The same key gives the same reply, and must not run validators again.
        ended.validated = validated
    return result_of(ended, validated)


def _settle(waiting: list[Interest], answer: Reply | Error) -> None:
    for message in waiting:
        message.waiter.settle(answer)
