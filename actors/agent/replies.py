"""What callers are told of a turn that has ended or paused."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.turn_log import Ended
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.models.final_answer import validate
from greenroom.handlers.models.reply import to_reply
from greenroom.handlers.options import Options
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.data import copy, decode
from greenroom.protocol.errors import Error, OutputError, flatten, rebuild
from greenroom.protocol.events import Done, Event, Failed
from greenroom.protocol.replies import Question, Reply
from greenroom.protocol.usage import Usage


def result_of(ended: Ended, validated: tuple[Any] | None = None) -> Reply | Error:
    """`validated` holds the value of `output`, if the agent has that option."""
    if ended.status == "failed":
        return rebuild(*ended.output)
    message, usage = ended.message, Usage.of(ended.usage)
    output = None if ended.output is None else copy(ended.output)
    if validated is not None:
        (output,) = validated
    if message is None:
        content = ended.output if isinstance(ended.output, str) else ""
        return Reply(ended.turn, content, ended.status, ended.timestamp, usage, output)
    if validated is None and message.mark("ends_turn"):
        output = decode(whole_text(message)) if message.mark("is_json") else whole_text(message)
    return to_reply(message, ended.status, usage, output)


def needs_validating(ended: Ended, options: Options) -> bool:
    """A typed output is not stored, so a turn that ended in another process has to be given one afresh."""
    return options.output is not None and ended.validated is None and ended.status == "done" and bool(ended.message)


async def stored_result(ended: Ended, options: Options, threads: Threads) -> Reply | Error:
    if ended.message is None or not needs_validating(ended, options):
        return result_of(ended, ended.validated)
    try:
        return result_of(ended, (await validate(options, whole_text(ended.message), threads),))
    except Invalid as error:
        return OutputError(f"the turn's stored answer does not match `output` as it is now: {error}")
    except Error as error:
        return error


def paused_reply(conversation: Conversation, asked: Iterable[Question], now: float) -> Reply:
    """The open turn's reply so far: the last thing that its model said."""
    turn = conversation.turn
    assert turn is not None
    added = conversation.history.messages[turn.start_length :]
    said = next((message for message in reversed(added) if message.body["role"] == "assistant"), None)
    reply_id, content = (said.id, whole_text(said)) if said else (turn.request.id, "")
    return Reply(reply_id, content, "paused", now, Usage.of(turn.usage), pending=tuple(asked))


def final_event(agent: str, turn_id: str, seq: int, result: Reply | Error) -> Event:
    place = agent, turn_id, seq
    return Failed(*place, *flatten(result)) if isinstance(result, Error) else Done(*place, result)
