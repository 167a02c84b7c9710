"""The reducer for a list of messages."""

from __future__ import annotations

from typing import Any

from greenroom.protocol.data import JsonObject, new_id
from greenroom.protocol.errors import UsageError

MESSAGES = "messages"
"""The key of the state that holds a conversation."""


def add_messages(messages: Any, changes: Any) -> list[JsonObject]:
    """A reducer that appends messages, and replaces in place those whose `id` is there already.

    `changes` is a message or a list of them. Text is a user's message. `{"id": ..., "remove": True}` removes one.
    """
    return merge_messages(identified(messages, new_id()), identified(changes, new_id()))


def merge_messages(messages: list[JsonObject], changes: list[JsonObject]) -> list[JsonObject]:
    """`add_messages`, for two lists whose messages have ids."""
    by_id = {message["id"]: message for message in messages}
    for message in changes:
        if "remove" in message:
            by_id.pop(message["id"], None)
        else:
            by_id[message["id"]] = message
    return list(by_id.values())


def identified(given: Any, source: str) -> list[JsonObject]:
    """A list of messages that all have ids. The new ids come from `source`, so they are the same after a restart."""
    messages: list[JsonObject] = []
    unnamed = 0
    for message in given if isinstance(given, list | tuple) else () if given is None else (given,):
        if isinstance(message, str):
            message = {"role": "user", "content": message}
        if not isinstance(message, dict) or not _is_message_or_removal(message):
            raise UsageError(f"a message is text, or a dict with a role and content; got {message!r:.80}")
        if message.get("id") is None:
            message = message | {"id": message_id(source, unnamed)}
            unnamed += 1
        elif not isinstance(message["id"], str | int):
            raise UsageError(f"a message's id is text or a whole number; got {message['id']!r:.80}")
        messages.append(message)
    return messages


def _is_message_or_removal(given: JsonObject) -> bool:
    return given["remove"] is True and "id" in given if "remove" in given else "role" in given


def message_id(source: str, place: int = 0) -> str:
    return f"{source}.m{place}"
