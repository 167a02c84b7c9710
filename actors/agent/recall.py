"""What a conversation that was woken from a snapshot is enough for.

Between turns, whatever needs more has the actor load the whole conversation in place of the partial one. A running
turn cannot change its journal, so then a second, whole journal is read beside it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from greenroom.actors.agent.messages import Edit, Forwarded, Post, Read, Recalled
from greenroom.actors.agent.waiters import Arrival, Interest, Waiters
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.turn.view import read_whole
from greenroom.handlers.options import Options

_OF_A_CHAT = frozenset({"mode", "key", "context", "window", "overrides", "root", "sender", "is_late", "marks"})
"""A request with any other setting, such as a function, gets the whole conversation."""


def first_needed(options: Options, conversation: Conversation, length: int, window: int | None) -> int:
    """The position of the first message that a chat can need, if it begins when there are `length` of them."""
    if window is not None:
        return max(0, length - window)
    return options.prompt_start(conversation.state) if options.prompt_start else 0


def offer_snapshot(journal: Journal, options: Options) -> None:
    conversation = journal.conversation
    if not options.needs_history:
        journal.offer_snapshot(first_needed(options, conversation, len(conversation.history.messages), options.window))


def wants_whole(waiters: Waiters, options: Options) -> bool:
    """Whether no snapshot could be enough for what waits."""
    if options.needs_history or waiters.edits:
        return True
    return any(map(_reads_all, (*waiters.arrivals, *waiters.readers)))


def needs_whole(conversation: Conversation, waiters: Waiters, options: Options) -> bool:
    """Whether this partial conversation is not enough for what waits."""
    return (
        wants_whole(waiters, options)
        or any(is_beyond(message, conversation) for message in waiters.arrivals)
        or not all(_next_turns_fit(conversation, waiters, options))
    )


def is_beyond(message: object, conversation: Conversation) -> bool:
    """Whether a message reads or names what a snapshot leaves out."""
    if isinstance(message, Interest):
        return _names_earlier(message.target or message.waiter.turn_id, conversation)
    if isinstance(message, Forwarded):
        return any(_names_earlier(content, conversation) for content in message.rows.values())
    return isinstance(message, Read) and message.needs_whole


def _reads_all(message: object) -> bool:
    return isinstance(message, Edit) or (isinstance(message, Read) and message.needs_whole)


def within(journal: Journal, arrivals: list[Arrival], ports: Ports, post: Post) -> list[Arrival]:
    """The arrivals that a turn's journal is enough for. The rest are deferred."""
    if journal.conversation.earlier is None:
        return arrivals
    kept = []
    for message in arrivals:
        if is_beyond(message, journal.conversation):
            defer(message, journal, ports, post)
        else:
            kept.append(message)
    return kept


def defer(message: object, journal: Journal, ports: Ports, post: Post) -> None:
    """Have a message come back in a `Recalled`, with the whole journal."""
    work = partial(read_whole, journal, journal.length, ports.store, post)
    ports.run(work, lambda whole: post(Recalled(journal, message, whole)))


def _names_earlier(target: Request | str | None, conversation: Conversation) -> bool:
    if isinstance(target, Request):
        return conversation.has_left_out(target.id, target.key)
    return target is not None and conversation.has_left_out(target, None)


def _next_turns_fit(conversation: Conversation, waiters: Waiters, options: Options) -> Iterator[bool]:
    """Requests are checked as they arrive too, so that none is stored and then left waiting for a long load."""
    history = conversation.history

    def fits(request: Request, length: int, window: int | None) -> bool:
        is_chat = _OF_A_CHAT.issuperset(request.settings() or ())
        return is_chat and first_needed(options, conversation, length, window) >= history.first

    if (turn := conversation.turn) is not None:
        yield turn.script == options.program.digest and fits(turn.request, turn.start_length, turn.window)
    arrived = (message.target for message in waiters.arrivals if isinstance(message, Interest))
    for request in (next(iter(conversation.queue.values()), None), *arrived):
        if isinstance(request, Request):
            yield fits(request, len(history.messages), options.window if request.window is None else request.window)
