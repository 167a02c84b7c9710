"""Bringing a turn to a stop: clean up after it, mend the history, and record its outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from greenroom.actors.agent.publisher import Publisher
from greenroom.actors.journal.questions import noted
from greenroom.actors.journal.records import END, PAUSE
from greenroom.actors.turn import questions
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.invocation import RUNNING, unknown_outcome
from greenroom.handlers.tools.call import CALL
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import Error, InvalidRequest, to_stored
from greenroom.protocol.events import ToolEnd

_FINAL_EVENTS = 2

_Hook = Callable[[RunningTurn, bool], Awaitable[None]]


def cleanup_for(turn: RunningTurn, is_erased: bool) -> Callable[[], Awaitable[None]] | None:
    """What must be awaited before the turn's outcome is recorded, if there is anything."""
    notes = turn.log.notes
    if not notes and turn.value_task is None:
        return None
    hooks = [hook for name, hook in turn.ports.hooks.on_turn_stop.items() if name in turn.log.note_names]
    goes_on = turn.journal.failure is not None or (turn.ending in ("paused", "suspended") and not is_erased)
    withdraws = (
        bool(notes)
        and turn.journal.failure is None
        and (turn.ending in ("failed", "cancelled") or (turn.ending == "done" and turn.has_left_effects))
    )
    return partial(_clean_up, turn, hooks, not goes_on, withdraws) if hooks or withdraws or turn.value_task else None


async def _clean_up(turn: RunningTurn, hooks: list[_Hook], for_good: bool, withdraws: bool) -> None:
    # It has been cancelled, and may have something to do as it unwinds.
    if turn.value_task is not None and not turn.is_warm:
        await asyncio.wait([turn.value_task])
    for hook in hooks:
        await hook(turn, for_good)
    if withdraws:
        # A child takes back only its own, since the other children of its root may have many.
        own = None if turn.root == turn.agent else [*noted(turn.log.notes.values()), *turn.left_open]
        await questions.withdraw(turn, own, "its turn ended")


def record_outcome(turn: RunningTurn, publisher: Publisher) -> None:
    """Record a pause, or the end of a turn that is done, cancelled or failed."""
    log, journal, error, value = turn.log, turn.journal, turn.error, turn.value
    if turn.ending == "paused":
        return journal.add([PAUSE, publisher.seq + _FINAL_EVENTS, *_questions_of_pause(turn)])
    message, exclude = None, False
    if turn.ending == "done":
        if message := turn.message_named(value):
            value = value if "role" in value else None  # A script that returns a whole message has it as its output.
        if turn.history.unanswered:
            _mend_history(turn)
    else:
        value, message = error and to_stored(error), _mend_history(turn)
        # If the provider refuses the new message itself, later prompts leave it out, or they would all fail too.
        exclude = _was_refused(turn) and _is_only_input(turn)
    key = message and log.key_of(message.id)
    journal.add((END, publisher.seq + _FINAL_EVENTS, turn.elapsed(), turn.ending, key, value, exclude))


def _questions_of_pause(turn: RunningTurn) -> tuple[list[str], ...]:
    """All of them, or the difference from the last pause if that is shorter."""
    added, removed = turn.parking().take_changes(turn.log.last_questions or (), turn.left_open)
    return (added, removed) if len(added) + len(removed) < len(turn.left_open) else (list(turn.left_open),)


def _was_refused(turn: RunningTurn) -> bool:
    """The step that called the turn's model may have raised an error of its own for the refusal."""
    cause: BaseException | None = turn.error
    while isinstance(cause, Error) and not isinstance(cause, InvalidRequest):
        cause = cause.__cause__
    last_tries = (attempts[-1] for attempts in turn.log.attempts.values())
    return isinstance(cause, InvalidRequest) and (
        cause is turn.error or any(each.error or (each.reply or {}).get("stop") == "refusal" for each in last_tries)
    )


def _is_only_input(turn: RunningTurn) -> bool:
    return all(message.body["role"] == "user" for message in turn.history.messages[turn.log.start_length :])


def _mend_history(turn: RunningTurn) -> Message | None:
    """Keep the input, answer every open call, and keep the text that the user saw. Returns that text's message."""
    log, conversation = turn.log, turn.journal.conversation
    is_held = turn.options.middleware.holds_input and not turn.is_admitted
    if turn.id in log.staged and not is_held and len(turn.history.messages) == log.start_length and not log.continues:
        turn.append(log.staged[turn.id], announce=False)
    _answer_open_calls(turn)
    partial = None
    if turn.ending == "cancelled":
        for message_id, draft in turn.drafts.items():
            if draft.content:
                body = {"role": "assistant", "content": draft.content}
                partial = _add(turn, log.key_of(message_id), body, {"cancelled": True}, announce=False)
        # These were meant for this turn, so they do not start another, but they are not lost.
        for request in list(conversation.joining.values()):
            if turn.has_taken(request.id):
                turn.append(request.message())
    return partial


def _answer_open_calls(turn: RunningTurn) -> None:
    log = turn.log
    results = {message.body.get("tool_call_id"): message for message in log.staged.values()}
    keys = {notes[CALL][1]: key for key, notes in log.notes.items() if CALL in notes}
    why = "was cancelled" if turn.ending == "cancelled" else "was cut off when its turn ended"
    for index, (call_id, call) in enumerate(list(turn.history.unanswered.items())):
        if call_id in results:
            turn.append(results[call_id])
            continue
        key = keys.get(call_id)
        began = key is not None and RUNNING in log.notes[key]
        content = str(unknown_outcome(why)) if began else f"The call {why} before the tool ran."
        if key is not None:
            turn.emit(ToolEnd, f"{turn.id}.{key}", call["name"], content, True)
        body = {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": True}
        _add(turn, f"r{index}", body, {"cancelled": True})


def _add(turn: RunningTurn, key: str, body: JsonObject, marks: JsonObject, *, announce: bool = True) -> Message:
    message = turn.stage(key, body, marks)
    turn.append(message, announce=announce)
    return message
