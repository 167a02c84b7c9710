"""The current branch of a conversation."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, cast

from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.empty import EMPTY, with_item
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.partial import LastIds, LastItems
from greenroom.protocol.data import JsonObject, encode

BYTES_PER_TOKEN = 3
"""An estimate that needs no tokeniser. English prose has about four, so it errs on the large side."""
_IMAGE_SIZE = 1600 * BYTES_PER_TOKEN
_FRAME_SIZE = 4 * BYTES_PER_TOKEN


Lent = tuple[list[JsonObject], list[JsonObject]]
"""Copies of a prompt's messages, and of its tools."""


def text_size(text: str) -> int:
    """The bytes that text takes as UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def body_size(body: JsonObject) -> int:
    """About how much of a context window a message takes, in bytes."""
    content = body["content"]
    if type(content) is str:
        size = len(content) if content.isascii() else text_size(content)
    else:
        size = sum(text_size(part["text"]) if "text" in part else _IMAGE_SIZE for part in content)
    if "tool_calls" in body:
        size += len(encode(body["tool_calls"]))
    if "thinking" in body:
        size += text_size(body["thinking"])
    return size + _FRAME_SIZE


def _hallmark(body: JsonObject) -> object:
    """Something to look a message up by, which few others share."""
    content = body["content"]
    if "tool_calls" in body or "tool_call_id" in body:
        return body.get("tool_call_id") or tuple(call["id"] for call in body["tool_calls"])
    return content if type(content) is str else tuple(value for part in content for value in part.values())


class History:
    """Messages in order, with the indexes that let a prompt be cut from them without a pass over them all."""

    __slots__ = (
        "__weakref__",
        "_bodies",
        "_offsets",
        "_starts",
        "calls",
        "clipped",
        "counted",
        "edited",
        "first",
        "has_clipped",
        "lent",
        "messages",
        "system",
        "unanswered",
    )

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.messages: list[Message] = []
        self.first = 0
        """The position of the first message that is loaded. Reaching for an earlier one raises `NotLoaded`."""
        self.system: list[str] = []
        """The texts of the system messages, which every prompt carries."""
        self.calls: dict[str, None] = EMPTY
        """The id of every tool call."""
        self.unanswered: dict[str, JsonObject] = EMPTY
        """The last message's tool calls that have no result yet."""
        self.clipped: dict[str, Message] = EMPTY
        """Tool results that the model saw only the start of, by call id."""
        self.has_clipped = False
        """Whether there is any such result, loaded or not."""
        self.lent: Lent | None = None
        """The copies that the last model was given, for the next to reuse."""
        self.edited: tuple[JsonObject, History] | None = None
        """The repairs that the last prompt had, and the messages with those repairs made."""
        self.counted: Any = None
        """How many tokens the server counted in the last prompt, to compare the next with."""
        self._offsets = [0]
        self._bodies: list[JsonObject] = []
        self._starts: list[int] = []
        """For each message, how many bodies come before it."""
        for message in messages:
            self.append(message)

    @staticmethod
    def starting_at(first: int, size: int, system: list[str], calls: bytes, has_clipped: bool) -> History:
        """One to append the messages from `first` on to. The rest describes those before, `calls` by their digests."""
        history = History()
        history.first, history.system, history.calls, history.has_clipped = first, system, LastIds(calls), has_clipped
        history.messages, history._starts, history._offsets = cast(
            Any, (LastItems(first), LastItems(first), LastItems(first, size))
        )
        return history

    def emptied(self) -> History:
        """The same without the messages that are loaded."""
        first = self.first
        if not first:
            return History()
        calls = cast(LastIds, self.calls).earlier
        return History.starting_at(first, self._offsets[first], self.system_before(first), calls, self.has_clipped)

    def complete(self, whole: History) -> None:
        """Take the messages that are not loaded from a whole history of the same branch."""
        if first := self.first:
            count = whole._starts[first]
            self.messages = whole.messages[:first] + self.messages[first:]
            self._bodies = whole._bodies[:count] + self._bodies
            self._starts = whole._starts[:first] + [count + start for start in self._starts[first:]]
            self.calls, self.clipped = whole.calls | self.calls, whole.clipped | self.clipped
            self.first, self._offsets, self.edited = 0, [0], None

    def system_before(self, position: int) -> list[str]:
        later = sum(message.body["role"] == "system" for message in self.messages[position:])
        return self.system[: len(self.system) - later]

    def append(self, message: Message) -> None:
        body = message.body
        self.messages.append(message)
        self._starts.append(len(self._bodies))
        if "tool_calls" in body:
            for call in body["tool_calls"]:
                self.calls = with_item(self.calls, call["id"], None)
                self.unanswered = with_item(self.unanswered, call["id"], call)
        elif "tool_call_id" in body:
            del self.unanswered[body["tool_call_id"]]
            if message.mark("rest"):
                self.clipped, self.has_clipped = with_item(self.clipped, body["tool_call_id"], message), True
        elif body["role"] == "system":
            self.system.append(text_of(body["content"]))
            return
        elif not body["content"] or (message.marks and "excluded" in message.marks):
            return  # Providers refuse an empty message.
        elif message.marks and "rest" in message.marks:
            self.clipped, self.has_clipped = with_item(self.clipped, message.id, message), True
        self._bodies.append(body)

    def replace(self, position: int, message: Message) -> None:
        """Put a message in the place of one with the same role and calls, which no prompt has held yet."""
        self.messages[position] = message
        self._bodies[self._starts[position]] = message.body
        self.unanswered.update(
            (call["id"], call) for call in message.body.get("tool_calls", ()) if call["id"] in self.unanswered
        )
        del self._offsets[position + 1 :]
        self.edited = None

    @property
    def offsets(self) -> list[int]:
        """The size of what a model sees of the messages before each position, the end included. Measured on use."""
        offsets, bodies = self._offsets, self._bodies
        for position in range(len(offsets) - 1, len(self.messages)):
            body, start = self.messages[position].body, self._starts[position]
            is_seen = start < len(bodies) and bodies[start] is body
            offsets.append(offsets[-1] + (body_size(body) if is_seen else 0))
        return offsets

    def seen(self, start: int, stop: int) -> list[JsonObject]:
        """What a model sees of `messages[start:stop]`."""
        first, end = (self._starts[at] if at < len(self._starts) else len(self._bodies) for at in (start, stop))
        return self._bodies[first:end]

    def locate(self, bodies: list[JsonObject]) -> list[range | JsonObject]:
        """A prompt's messages, with each run that `seen` would give replaced by its positions."""
        own, starts = self._bodies, self._starts
        if bodies is own:
            return [range(len(starts))]
        for added in (0, 1):  # Most prompts are the newest messages, perhaps after a summary.
            first = len(own) - len(bodies) + added
            if 0 <= first < len(own) and bodies[added:] == own[first:]:
                return [*bodies[:added], range(bisect_left(starts, first, self.first), len(starts))]
        if len(bodies) == 1:  # Such as a summariser's, which is not worth an index of the whole history.
            return [*bodies]
        places = {_hallmark(own[index]): index for index in reversed(range(len(own)))}
        found: list[range | JsonObject] = []
        for body in bodies:
            if found and isinstance(run := found[-1], range) and run.stop < len(own) and own[run.stop] == body:
                found[-1] = range(run.start, run.stop + 1)
            elif (index := places.get(_hallmark(body))) is not None and own[index] == body:
                found.append(range(index, index + 1))
            else:
                found.append(body)
        return [
            range(*(bisect_left(starts, at, self.first) for at in (run.start, run.stop)))
            if isinstance(run, range)
            else run
            for run in found
        ]

    def bodies(self, start: int, stop: int, borrow: bool = False) -> list[JsonObject]:
        """What a model sees of `messages[start:stop]`, less any call or result whose other half is outside.

        With `borrow` it may be the history's own list, which is only to be read.
        """
        bodies, starts = self._bodies, self._starts
        if not (start or self.unanswered or self.first) and stop == len(starts):
            return bodies if borrow else bodies[:]
        first = starts[start] if start < len(starts) else len(bodies)
        end = starts[stop] if stop < len(starts) else len(bodies)
        while first < end and bodies[first]["role"] == "tool":
            first += 1
        if bodies[end]["role"] == "tool" if end < len(bodies) else self.unanswered:
            end -= 1
            while "tool_calls" not in bodies[end]:
                end -= 1
        return bodies[first:end]
