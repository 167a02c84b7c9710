"""A conversation as a chat shows it: its messages, those that wait, and the endings that no message tells of."""

from __future__ import annotations

from functools import partial
from itertools import islice, takewhile
from typing import Literal

from greenroom.actors.features.history.pages import Page
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.turn_log import Ended, Request
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, Record, copy

_RECENT_TURNS = 50
"""How far back to look for turns that added no message."""
_UNCHECKED = "(This message has not been checked yet.)"


class TurnEnd(Record, frozen=True):
    """A turn that failed, was cancelled, or gave a result that is not a message."""

    turn: str
    status: Literal["done", "failed", "cancelled"]
    timestamp: float
    after: str | None
    """The id of the turn's last message, if it added any."""
    is_chat: bool
    """Whether it began with a message, as opposed to a call or an `invoke`."""
    error: str | None = None
    """The name of the error's class."""
    message: str = ""
    output: Json = None


class Transcript(Record, frozen=True):
    messages: list[JsonObject]
    after: str | None
    """The id of the message that these were asked to follow, or `None` if the conversation lacks it."""
    before: str | None
    """The id to ask for the page before this one with, or `None` if there is none."""
    settled: str | None
    """The id of the last message before the open turn. Those past it may still change."""
    turn: str | None
    """The id of the open turn."""
    waiting: list[JsonObject]
    """Messages whose turns have not begun."""
    endings: list[TurnEnd]


def open_turn(conversation: Conversation) -> str | None:
    """The id of the turn that is running or paused."""
    return None if conversation.turn is None else conversation.turn.request.id


def transcript(after: str, page: Page, is_guarded: bool, conversation: Conversation) -> Transcript:
    """What follows the message `after`, or else the page. It is one read, so no message is also waiting."""
    messages, turn = conversation.history.messages, conversation.turn
    start = next((at for at in range(len(messages), 0, -1) if messages[at - 1].id == after), 0) if after else 0
    settled = len(messages) if turn is None else turn.start_length
    part = messages[start:] if start else page.messages(conversation)
    return Transcript(
        messages=list(map(_plain, part)),
        after=after if start else None,
        before=part[0].id if part and not start and part[0].id != messages[0].id else None,
        settled=messages[settled - 1].id if settled else None,
        turn=open_turn(conversation),
        waiting=[_waiting(each, is_guarded) for each in conversation.queue.values() if each.function == "chat"],
        endings=_endings(conversation, part, after if start else ""),
    )


def _waiting(request: Request, is_guarded: bool) -> JsonObject:
    message = request.message().to_dict()
    return message | {"content": _UNCHECKED} if is_guarded and request.admitted is None else message


def _plain(message: Message) -> JsonObject:
    return message.to_dict() | ({"stop": stop} if (stop := message.mark("stop")) else {})


def _endings(conversation: Conversation, messages: list[Message], after: str) -> list[TurnEnd]:
    def ending_of(message_id: str) -> Ended | None:
        return conversation.ended.get(message_id.partition(".")[0])

    last: dict[str, str | None] = {ended.turn: each.id for each in messages if (ended := ending_of(each.id))}
    known = ending_of(after)
    recent = islice(reversed(conversation.ended.values()), _RECENT_TURNS)
    for ended in takewhile(lambda each: each is not known, recent):
        if ended.turn not in conversation.nodes:  # Otherwise it has messages, here or on another branch.
            last.setdefault(ended.turn, None)
    endings = []
    for turn, message_id in last.items():
        ended = conversation.ended[turn]
        ending = partial(TurnEnd, turn, ended.status, ended.timestamp, message_id, turn in conversation.nodes)
        if ended.status == "failed":
            endings.append(ending(*ended.output))
        elif ended.status == "cancelled":
            endings.append(ending())
        elif ended.message is None and ended.output is not None:
            endings.append(ending(output=copy(ended.output)))
    return sorted(endings, key=lambda each: each.timestamp)
