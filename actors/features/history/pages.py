"""A page of a conversation, at the cost of what it holds."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.paths import path_to
from greenroom.handlers.search.bounds import check_limit, read_time
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError


class Page:
    """A view for `AgentAddress.read`. The arguments are those of `history`, and are checked here."""

    def __init__(self, at: str | None, limit: int | None, before: str | None, since: object, until: object) -> None:
        if limit is not None:
            check_limit(limit, 10**9)
        self._at, self._limit, self._before = at, limit, before
        self._since, self._until = read_time("since", since, -math.inf), read_time("until", until, math.inf)

    def __call__(self, conversation: Conversation) -> list[JsonObject]:
        return [message.to_dict() for message in self.messages(conversation)]

    def messages(self, conversation: Conversation) -> list[Message]:
        messages, since, until = conversation.history.messages, self._since, self._until
        start, stop = 0, len(messages)
        if self._at or self._before or since > -math.inf or until < math.inf:
            messages, start, stop = self._narrow(conversation)
        newest_first = (messages[position] for position in range(stop - 1, start - 1, -1))
        found = list(islice((each for each in newest_first if since <= each.timestamp < until), self._limit))
        return found[::-1]

    def _narrow(self, conversation: Conversation) -> tuple[list[Message], int, int]:
        """The messages of the branch, and the positions that the page lies between."""
        messages, last = conversation.history.messages, self._at or self._before
        index = _indexes.setdefault(conversation.history, _Index()).extended(messages)
        if last is not None and last not in index.positions:
            messages = [node.message for node in path_to(conversation, last)]
            index = _Index().extended(messages)
        start, stop = index.span(self._since, self._until)
        end = len(messages) if self._at is None else index.positions[self._at] + 1
        if self._before is not None:
            if index.positions.get(self._before, end) >= end:
                raise UsageError(f"the way to the message {self._at!r:.80} has no message {self._before!r:.80}")
            end = index.positions[self._before]
        return messages, start, min(stop, end)


class _Index:
    """Finds messages by id and by time. Times need not rise: a queued message has the time when it was sent."""

    def __init__(self) -> None:
        self.positions: dict[str, int] = {}
        self._peaks: list[float] = []
        """The latest time up to each position."""
        self._lag = 0.0
        """The most that any message's time is behind its peak."""

    def extended(self, messages: Sequence[Message]) -> _Index:
        peaks = self._peaks
        for message in messages[len(peaks) :]:
            self.positions[message.id] = len(peaks)
            peaks.append(max(peaks[-1], message.timestamp) if peaks else message.timestamp)
            self._lag = max(self._lag, peaks[-1] - message.timestamp)
        return self

    def span(self, since: float, until: float) -> tuple[int, int]:
        """Positions outside of which no message is from that time."""
        return bisect_left(self._peaks, since), bisect_right(self._peaks, until + self._lag)


_indexes: WeakKeyDictionary[History, _Index] = WeakKeyDictionary()
