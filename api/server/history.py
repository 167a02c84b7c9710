"""A conversation as a chat shows it: its messages, those that wait, and the endings that no message tells of."""

from __future__ import annotations

from functools import partial
from itertools import islice, takewhile
from typing import Literal

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.turn_log import Ended
from greenroom.agent import Agent
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, Record, copy
from greenroom.protocol.events import Failed
from greenroom.server.access import Access
from greenroom.server.withholding import shown_event, shows_message

_RECENT_TURNS = 50
"""How far back to look for turns that added no message."""


class Ending(Record, frozen=True):
    """A turn that failed, was cancelled, or gave a result that is not a message."""

    turn: str
    status: Literal["done", "failed", "cancelled"]
    timestamp: float
    after: str | None
    """The id of the turn's last message, if it added any."""
    error: str | None = None
    output: Json = None


class History(Record, frozen=True):
    messages: list[JsonObject]
    after: str | None
    """The id of the message before these, or `None` if they start the conversation."""
    settled: str | None
    """The id of the last message before the open turn. Those past it may still change."""
    turn: str | None
    """The id of the open turn."""
    waiting: list[JsonObject]
    """Messages whose turns have not begun."""
    endings: list[Ending]


async def read_history(agent: Agent, access: Access, after: str) -> History:
    """It is one read, so that a message is never both waiting and in the history, or neither."""
    return await agent._actor.read(partial(_history, access, after))


async def open_turn(agent: Agent) -> str | None:
    """The id of the turn that is running or paused."""
    return await agent._actor.read(_open_turn)


def _open_turn(conversation: Conversation) -> str | None:
    return None if conversation.turn is None else conversation.turn.request.id


def _history(access: Access, after: str, conversation: Conversation) -> History:
    messages, turn = conversation.history.messages, conversation.turn
    start = next((at for at in range(len(messages), 0, -1) if messages[at - 1].id == after), 0) if after else 0
    settled = len(messages) if turn is None else turn.start_length
    shown = [each for each in messages[start:] if shows_message(access, each.body)]
    return History(
        messages=list(map(_plain, shown)),
        after=after if start else None,
        settled=messages[settled - 1].id if settled else None,
        turn=_open_turn(conversation),
        waiting=[each.message().to_dict() for each in conversation.queue.values() if each.function == "chat"],
        endings=_endings(access, conversation, shown, after if start else ""),
    )


def _plain(message: Message) -> JsonObject:
    return message.to_dict() | ({"stop": stop} if (stop := message.mark("stop")) else {})


def _endings(access: Access, conversation: Conversation, messages: list[Message], after: str) -> list[Ending]:
    def ending_of(message_id: str) -> Ended | None:
        return conversation.ended.get(message_id.partition(".")[0])

    last: dict[str, str | None] = {ended.turn: each.id for each in messages if (ended := ending_of(each.id))}
    known = ending_of(after)
    for ended in takewhile(
        lambda each: each is not known, islice(reversed(conversation.ended.values()), _RECENT_TURNS)
    ):
        if ended.turn not in conversation.nodes:  # Otherwise it has messages, here or on another branch.
            last.setdefault(ended.turn, None)
    endings = []
    for turn, message_id in last.items():
        ended = conversation.ended[turn]
        ending = partial(Ending, turn, ended.status, ended.timestamp, message_id)
        # A chat's result is any caller's to see. That of the application's own call is not.
        may_see_output = turn in conversation.nodes or "inspect" in access.can
        if ended.status == "failed":
            failed = shown_event(access, Failed("", turn, 0, *ended.output))
            assert isinstance(failed, Failed)
            endings.append(ending(error=f"{failed.error}: {failed.message}"))
        elif ended.status == "cancelled":
            endings.append(ending())
        elif ended.message is None and ended.output is not None and may_see_output:
            endings.append(ending(output=copy(ended.output)))
    return sorted(endings, key=lambda each: each.timestamp)
