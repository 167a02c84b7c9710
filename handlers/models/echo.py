"""The model that answers when an agent is given none."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary

from greenroom.agent_scripts import Script, builtin
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

ECHOED = "echoed"
"""The mark on its replies, which middleware may have reworded. Those that 0.2.0 stored have only their first words."""
_OPENING = "[offline echo model: pass llm= for a real one] "

_authors: WeakKeyDictionary[History, tuple[int, frozenset[bool]]] = WeakKeyDictionary()
"""How many messages have been looked at, and whether their replies were echoes."""


async def echo(prompt: JsonObject) -> AsyncIterator[str]:
    """Repeat the last message, word by word."""
    yield _OPENING
    for message in prompt["messages"][-1:]:
        for word in re.findall(r"\S+\s*|\s+", text_of(message["content"])):
            yield word


def echo_refusal(agent: str, history: History, program: Script) -> UsageError | None:
    """Why the echo model must not answer in a stored conversation: a forgotten `llm=` would spoil it for good.

    Scripts and graphs write replies of their own, so there it may go on if it has answered before.
    """
    seen, echoed = _authors.get(history, (0, frozenset()))
    echoed |= {
        bool(each.mark(ECHOED)) or text_of(each.body["content"]).startswith(_OPENING)
        for each in history.messages[seen:]
        # A turn's messages have ids of the form `turn.key`. Those that the application gave as `history` do not.
        if each.body["role"] == "assistant" and "." in each.id and not each.mark("cancelled")
    }
    _authors[history] = len(history.messages), echoed
    if False not in echoed or (True in echoed and program != builtin("chat")):
        return None
    return UsageError(
        f"another model wrote the stored conversation of {agent!r}, so the offline echo model will not answer in it. "
        "Give the agent its llm=, or use another name"
    )
