"""What a caller gets of the message that answers a turn."""

from __future__ import annotations

from typing import Any, Literal

from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.replies import Citation, Reply
from greenroom.protocol.usage import Usage


def to_reply(message: Message, status: Literal["done", "cancelled"], usage: Usage, output: Any) -> Reply:
    text, stop, sources = whole_text(message), None, None
    if message.marks:
        stop, sources = message.marks.get("stop"), message.marks.get("citations")
    citations = tuple(Citation(source["url"], source["title"]) for source in sources) if sources else ()
    thinking = message.body.get("thinking", "")
    return Reply(
        message.id, text, status, message.timestamp, usage, output, stop=stop, thinking=thinking, citations=citations
    )
