"""Bringing a turn to a stop: mend the history, store the outcome, and only then tell anyone."""

from __future__ import annotations

from greenroom.actors.journal import questions
from greenroom.actors.journal.records import END, PAUSE
from greenroom.actors.journal.turn_log import Ended
from greenroom.actors.turns.pauses import paused_reply
from greenroom.actors.turns.turn import Turn
from greenroom.handlers.invocation import RUNNING, unknown_outcome
from greenroom.handlers.models.reply import to_reply
from greenroom.handlers.options import Options
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.call import CALL
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, copy, decode
from greenroom.protocol.errors import Error, InvalidRequest, flatten, rebuild
from greenroom.protocol.events import Done, Event, Failed, StatusEvent, ToolEnd
from greenroom.protocol.replies import Question, Reply
from greenroom.protocol.usage import Usage

_FINAL_EVENTS = 2


async def pause(turn: Turn) -> Reply:
    asked = list(_left_open(turn).values())
    turn.journal.add([PAUSE, turn.driver.seq + _FINAL_EVENTS, [question.id for question in asked]])
    await turn.commit()
    reply = paused_reply(turn.journal.conversation, asked, turn.clock.now())
    turn.emit(Done, reply)
    turn.emit(StatusEvent, "paused")
    return reply


async def end(turn: Turn, value: Json) -> Reply | Error:
    """End a turn that is done, cancelled or failed."""
    log, journal, error = turn.log, turn.journal, turn.error
    message, exclude = None, False
    if turn.ending == "done":
        if isinstance(value, dict) and isinstance(named := value.get("id"), str) and (message := log.staged.get(named)):
            value = value if "role" in value else None  # A script that returns a whole message has it as its output.
        if turn.asking is not None and turn.asking.left_open:
            await _withdraw_questions(turn)
        if turn.history.unanswered:
            _mend_history(turn)
    else:
        await _withdraw_questions(turn)
        value, message = error and flatten(error), _mend_history(turn)
        # If the provider refuses the new message itself, later prompts leave it out, or they would all fail too.
        exclude = isinstance(error, InvalidRequest) and _is_only_input(turn)
    key = message and log.key_of(message.id)
    journal.add((END, turn.driver.seq + _FINAL_EVENTS, turn.elapsed(), turn.ending, key, value, exclude))
    await journal.flush()
    result = error or result_of(journal.conversation.ended[turn.id], turn.options)
    if turn.sinks:
        if isinstance(result, Error):
            turn.emit(Failed, *flatten(result))
        else:
            turn.emit(Done, result)
        turn.emit(StatusEvent, "error" if error else "idle")
    return result


def result_of(ended: Ended, options: Options) -> Reply | Error:
    if ended.status == "failed":
        return rebuild(*ended.output)
    message, usage = ended.message, Usage.of(ended.usage)
    output = None if ended.output is None else copy(ended.output)
    if message is None:
        return Reply(
            ended.turn, output if isinstance(output, str) else "", ended.status, ended.timestamp, usage, output
        )
    content = whole_text(message)
    if message.mark("ends_turn") and options.output is None:
        output = decode(content) if message.mark("is_json") else content
    elif options.output is not None and ended.status == "done":
        try:
            output = options.output.read(content)
        except Invalid:  # `output` was configured after this turn had its answer.
            output = None
    return to_reply(message, ended.status, usage, output)


def final_event(agent: str, turn_id: str, seq: int, result: Reply | Error) -> Event:
    """For those who are told of a turn's result after its run."""
    place = agent, turn_id, seq
    return Failed(*place, *flatten(result)) if isinstance(result, Error) else Done(*place, result)


def _left_open(turn: Turn) -> dict[str, Question]:
    return turn.asking.left_open if turn.asking else {}


async def _withdraw_questions(turn: Turn) -> None:
    store, now, left_open = turn.journal.store, turn.clock.now(), _left_open(turn)
    if turn.log.notes or left_open:
        await turn.commit()
        if turn.root == turn.agent:
            asked = await questions.pending(store, turn.root, 0)
        else:  # The root's other children may have many.
            asked = await questions.open_among(
                store, turn.root, [*questions.noted(turn.log.notes.values()), *left_open]
            )
        await questions.withdraw(store, asked, "its turn ended", now)


def _is_only_input(turn: Turn) -> bool:
    return all(message.body["role"] == "user" for message in turn.history.messages[turn.log.start_length :])


def _mend_history(turn: Turn) -> Message | None:
    """Keep the input, answer every open call, and keep the text that the user saw. Returns that text's message."""
    log, conversation = turn.log, turn.journal.conversation
    if turn.id in log.staged and len(turn.history.messages) == log.start_length:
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
            turn.append(request.message())
    return partial


def _answer_open_calls(turn: Turn) -> None:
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


def _add(turn: Turn, key: str, body: JsonObject, marks: JsonObject, *, announce: bool = True) -> Message:
    message = turn.stage(key, body, marks)
    turn.append(message, announce=announce)
    return message
