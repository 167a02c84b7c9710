"""Noticing, from the tokens that a server counts, that it has cut a prompt without saying so."""

from __future__ import annotations

import re
from dataclasses import dataclass

from greenroom.handlers.effect import TurnView
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.repair.edits import name_of
from greenroom.protocol.conversation.history import text_size
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ContextOverflow

WINDOWS = "windows"
"""Where the private state keeps the window, in tokens, of each model whose server has cut a prompt."""
_SMALLEST_WINDOW = 256
_FRAME = 2
"""The fewest tokens that a chat template puts around a message."""
_MARGIN = 200
"""Tokens that must be missing before it means anything. Templates and tokenisers differ by less."""
_words = re.compile(r"[^\W_]+").findall


@dataclass(slots=True)
class _Tally:
    """A run of prompts, each of which extends the one before."""

    llm: Backend
    system: str
    tools: list[JsonObject]
    messages: list[JsonObject]
    least: int
    """The fewest tokens that the last prompt can have taken."""
    counted: int
    """The last count, which may be from before this run."""
    peak: int = 0
    """The highest count so far."""
    least_at_peak: int = 0
    reasons: bool = False
    """Whether any of the messages has reasoning."""


def shown_window(turn: TurnView, llm: Backend) -> int | None:
    """The window that a model's server has shown, by cutting a prompt of this conversation."""
    window: int | None = turn.state.private.get(WINDOWS, {}).get(name_of(llm))
    return window


async def check_count(turn: TurnView, llm: Backend, prompt: JsonObject, counted: int) -> None:
    """Raise `ContextOverflow` if the count, which includes cached tokens, shows that the prompt was cut."""
    messages = prompt["messages"]
    if not counted or not messages:
        return
    tally = _extend(turn, llm, prompt)
    before, tally.counted = tally.counted, counted
    far_below = counted + _MARGIN < tally.least and counted < tally.least * 0.8
    stalled = counted <= tally.peak and tally.least - tally.least_at_peak > max(_MARGIN, tally.peak // 8)
    # Hosted tools add to a count, and so does the reasoning within a run of calls, which later prompts lose.
    if counted > tally.peak and (messages[-1]["role"] == "user" or not tally.reasons) and "hosted_tools" not in prompt:
        tally.peak, tally.least_at_peak = counted, tally.least
    if not (far_below or stalled):
        return
    newest_is_cut = counted < _least_of(messages[-1])
    if counted < _SMALLEST_WINDOW:
        # A server that cuts keeps the newest message or fills its window, and its count changes with the prompt.
        if not far_below or newest_is_cut or counted == before or await llm.context_window():
            return
    elif not far_below and await llm.context_window():
        return
    read = max(counted, tally.peak)
    # Servers drop whole messages, so the count is near the window only if no message is larger than it.
    if read >= _SMALLEST_WINDOW and (newest_is_cut or read >= max(map(_least_of, messages))):
        window = counted if newest_is_cut else max(read, shown_window(turn, llm) or 0)
        turn.patch(True, {WINDOWS: turn.state.private.get(WINDOWS, {}) | {name_of(llm): window}})
    tally.counted = before
    raise ContextOverflow(
        f"the server cut the prompt to fit its context window: it read only {counted} tokens; give it a larger window"
    )


def _extend(turn: TurnView, llm: Backend, prompt: JsonObject) -> _Tally:
    """The tally with this prompt in it. Only the messages that are new are measured."""
    tally: _Tally | None = turn.history.counted
    system, tools, messages = prompt.get("system", ""), prompt.get("tools", []), prompt["messages"]
    if (
        tally is None
        or (tally.llm, tally.system, tally.tools) != (llm, system, tools)
        or tally.messages != messages[: len(tally.messages)]
    ):
        tally = turn.history.counted = _Tally(
            llm, system, tools, [], _least_tokens(system), tally.counted if tally else 0
        )
    added = messages[len(tally.messages) :]
    tally.messages += added
    tally.least += sum(map(_least_of, added))
    tally.reasons = tally.reasons or any("thinking" in message or "native" in message for message in added)
    return tally


def _least_of(message: JsonObject) -> int:
    content = message["content"]
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return _FRAME + sum(map(_least_tokens, texts))


def _least_tokens(text: str) -> int:
    """A floor for any tokeniser: a token for each word, or for a few letters of a script that has no spaces."""
    return max(min(len(_words(text)), len(text) // 5), (text_size(text) - len(text)) // 6)
