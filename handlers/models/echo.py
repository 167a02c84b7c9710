"""The model that answers when an agent is given none."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator

from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.data import JsonObject


async def echo(prompt: JsonObject) -> AsyncIterator[str]:
    """Repeat the last message, word by word."""
    yield "[offline echo model: pass llm= for a real one] "
    for message in prompt["messages"][-1:]:
        for word in re.findall(r"\S+\s*|\s+", text_of(message["content"])):
            yield word
