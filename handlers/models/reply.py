"""What a caller gets of the message that answers a turn."""

from __future__ import annotations

from typing import Any, Literal

from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.replies import Citation, Reply
from greenroom.protocol.usage import Usage


def to_reply(message: Message, status: Literal["done", "cancelled"], usage: Usage, output: Any) -> Reply:
    marks = message.marks or {}
    cited = marks.get("citations")
    return Reply(
        message.id,
        whole_text(message),
        status,
        message.timestamp,
        usage,
        output,
        stop=marks.get("stop"),
        thinking=message.body.get("thinking", ""),
        citations=tuple(Citation(source["url"], source["title"]) for source in cited) if cited else (),
    )
