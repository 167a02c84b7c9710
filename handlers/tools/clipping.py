"""Results that are too long for a prompt: a preview, and a tool to read on."""

from __future__ import annotations

from greenroom.handlers.effect import current_effect
from greenroom.handlers.tools.tool import tool
from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ToolError

_NOTICE_ROOM = 200


def clip(content: Content, call_id: str, limit: int | None) -> tuple[Content, JsonObject]:
    """What the model sees of a result, and the marks that keep the rest."""
    text = text_of(content)
    if limit is None or len(text) <= limit:
        return content, {}
    shown = _page_size(limit)
    preview = text[:shown] + _notice(call_id, shown, len(text))
    marks = {"shown": shown, "rest": text[shown:]}
    if isinstance(content, str):
        return preview, marks
    return [{"type": "text", "text": preview}, *(part for part in content if part["type"] != "text")], marks


def whole_text(message: Message) -> str:
    """A message's text as it was before any clipping."""
    text = text_of(message.body["content"])
    return text[: message.mark("shown")] + rest if (rest := message.mark("rest")) else text


@tool(idempotent=True)
async def read_result(call_id: str, offset: int) -> str:
    """Read more of a tool result that was too long to show at once.

    Args:
        call_id: The id that the clipped result names.
        offset: The character to start from.
    """
    effect = current_effect.get()
    assert effect is not None
    history = effect.turn.history
    if call_id not in history.clipped:
        await effect.turn.load_history()
    # Compaction leaves out results that were never clipped, and names them too.
    results = (each for each in reversed(history.messages) if each.body.get("tool_call_id") == call_id)
    message = history.clipped.get(call_id) or next(results, None)
    if message is None:
        raise ToolError(f"No clipped result has the id {call_id!r:.80}.")
    text = whole_text(message)
    if not 0 <= offset < len(text):
        raise ToolError(f"The offset must be from 0 to {len(text) - 1}.")
    end = offset + _page_size(effect.options.limits.tool_result_chars or len(text))
    return text[offset:end] + (_notice(call_id, end, len(text)) if end < len(text) else "")


def _page_size(limit: int) -> int:
    return int(max(limit - _NOTICE_ROOM, limit // 2))


def _notice(call_id: str, shown: int, total: int) -> str:
    return (
        f'\n[Clipped at character {shown} of {total}. Read on with read_result(call_id="{call_id}", offset={shown}).]'
    )
