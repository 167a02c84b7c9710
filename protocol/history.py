"""The current branch of a conversation."""

from __future__ import annotations

from collections.abc import Iterable

from greenroom.protocol.content import text_of
from greenroom.protocol.data import JsonObject
from greenroom.protocol.messages import Message


class History:
    """Messages in order, with the indexes that let a prompt be cut from them without a pass over them all."""

    __slots__ = ("_bodies", "_starts", "calls", "clipped", "lent", "messages", "system", "unanswered")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.messages: list[Message] = []
        self.system = ""
        """The text of the system messages, which every prompt carries."""
        self.calls: dict[str, None] = {}
        """The id of every tool call."""
        self.unanswered: dict[str, JsonObject] = {}
        """The last message's tool calls that have no result yet."""
        self.clipped: dict[str, Message] = {}
        """Tool results that the model saw only the start of, by call id."""
        self.lent: list[JsonObject] | None = None
        """The copies that the last model was given, for the next to reuse."""
        self._bodies: list[JsonObject] = []
        self._starts: list[int] = []
        for message in messages:
            self.append(message)

    def append(self, message: Message) -> None:
        body = message.body
        self.messages.append(message)
        self._starts.append(len(self._bodies))
        if "tool_calls" in body:
            for call in body["tool_calls"]:
                self.calls[call["id"]] = None
                self.unanswered[call["id"]] = call
        elif "tool_call_id" in body:
            del self.unanswered[body["tool_call_id"]]
            if message.mark("rest"):
                self.clipped[body["tool_call_id"]] = message
        elif body["role"] == "system":
            self.system = f"{self.system}\n\n{text_of(body['content'])}".strip()
            return
        elif not body["content"] or (message.marks and "excluded" in message.marks):
            return  # Providers refuse an empty message.
        self._bodies.append(body)

    def bodies(self, start: int, stop: int) -> list[JsonObject]:
        """What a model sees of `messages[start:stop]`, less any call or result whose other half is outside."""
        bodies, starts = self._bodies, self._starts
        first = starts[start] if start < len(starts) else len(bodies)
        end = starts[stop] if stop < len(starts) else len(bodies)
        while first < end and bodies[first]["role"] == "tool":
            first += 1
        if bodies[end]["role"] == "tool" if end < len(bodies) else self.unanswered:
            end -= 1
            while "tool_calls" not in bodies[end]:
                end -= 1
        return bodies[first:end]
