"""What a runtime can watch: an agent's journal, an agent's events, or the events of all whose names start alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Generic, TypeVar

from greenroom.actors.journal.records import SEPARATOR

T = TypeVar("T")


def changes_of(agent: str) -> bytes:
    return b"c" + agent.encode() + SEPARATOR


def events_of(agent: str) -> bytes:
    return events_under(agent) + SEPARATOR


def events_under(prefix: str) -> bytes:
    return b"e" + prefix.encode()


def is_changes(topic: bytes) -> bool:
    return topic.startswith(b"c")


def agent_in(topic: bytes) -> str | None:
    """`None` for a topic of many agents."""
    return topic[1:-1].decode() if topic.endswith(SEPARATOR) else None


class Topics(Generic[T]):
    """Who is interested in each topic. A topic covers those that start with it."""

    def __init__(self) -> None:
        self.members: dict[bytes, dict[T, None]] = {}
        self._prefix_lengths: Counter[int] = Counter()

    def add(self, topic: bytes, member: T) -> None:
        if topic not in self.members and not topic.endswith(SEPARATOR):
            self._prefix_lengths[len(topic)] += 1
        self.members.setdefault(topic, {})[member] = None

    def remove(self, topic: bytes, member: T) -> None:
        if member not in self.members.get(topic, ()):
            return
        del self.members[topic][member]
        if not self.members[topic]:
            del self.members[topic]
            if not topic.endswith(SEPARATOR):
                self._prefix_lengths -= Counter([len(topic)])

    def covering(self, topic: bytes) -> Iterator[T]:
        """A member comes once for each of its topics that covers this one."""
        for length in len(topic), *(length for length in self._prefix_lengths if length < len(topic)):
            yield from self.members.get(topic[:length], ())
