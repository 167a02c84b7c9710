"""Validating a call's arguments. A user's validators run once, off the loop, and within the tool's timeout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from greenroom.handlers.concurrency.calling import Overdue, call
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.tool import Tool
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import JsonObject, encode

_waiting: WeakKeyDictionary[History, tuple[str, dict[str, Any]]] = WeakKeyDictionary()
"""A turn's id, and its validated arguments that wait for an approval. They leave memory with the conversation."""


async def validate(tool: Tool, arguments: JsonObject, threads: Threads, seconds: float | None) -> JsonObject:
    """Raises `Invalid`, or what a validator raised. Plain arguments are checked right here."""
    check: Callable[[], JsonObject] = partial(tool.schema.validate, arguments)
    if not tool.schema.may_block:
        return check()
    try:
        return cast(JsonObject, await call(check, threads, seconds))
    except Overdue:
        raise Invalid(f"Checking them took over {seconds} s.") from None


def keep(history: History, turn_id: str, key: str, tool: Tool, given: JsonObject, validated: JsonObject) -> None:
    """Hold validated arguments over a pause, under the id of their call or of its question."""
    if tool.schema.may_block:
        if history not in _waiting or _waiting[history][0] != turn_id:
            _waiting[history] = turn_id, {}
        _waiting[history][1][key] = (tool.schema, encode(given)), validated


def take(history: History, key: str, tool: Tool, given: JsonObject) -> JsonObject | None:
    """What was kept, if it was made from the same arguments by the same schema."""
    source, validated = _waiting.get(history, ("", {}))[1].pop(key, (None, None))
    return validated if source is not None and source == (tool.schema, encode(given)) else None
