"""All that a model call asks of whatever keeps its prompt inside the context window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import msgspec

from greenroom.handlers.effect import Effect
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, History
from greenroom.protocol.data import JsonObject

SMALL = 2500 * BYTES_PER_TOKEN
"""Messages of this size fit any model, so its context window, which is slow to look up at first, is not needed."""
SUMMARY = "summary"
"""Where a conversation's private state keeps what stands in for its older messages."""


class PromptSpan(msgspec.Struct):
    """What a script has asked to be in a prompt: `history.messages[start:stop]`, and these tools."""

    tools: Tools
    history: History
    start: int
    stop: int


class Fitter(Protocol):
    """Keeps the prompt of one model call inside the window. A `history` is the conversation with its repairs made."""

    first: int
    """The position of the first message that the prompt holds word for word."""

    def prompt(self, history: History) -> JsonObject: ...

    async def fit(self) -> None:
        """Make the prompt smaller, if it has grown too large."""

    async def smaller(self, history: History, *, certain: bool) -> Fitter | None:
        """One with a smaller prompt, if there can be one. It is kept at once only if the overflow is `certain`."""

    def starting_at(self, position: int) -> Fitter | None:
        """One that has nothing of the messages before a position, not even their summary."""

    def keep(self) -> None:
        """Have later prompts begin as this one does."""

    async def compact_now(self) -> str:
        """Summarise the older part whatever its size, and return the summary."""


FitPrompt = Callable[[Effect, PromptSpan, bool], Fitter | None]
"""Gives the fitter of one model call. Unless the last argument requires one, `None` says that the prompt fits."""


def fitter_for(effect: Effect, span: PromptSpan, is_required: bool) -> Fitter | None:
    fit_prompt: FitPrompt | None = effect.options.middleware.fit_prompt or effect.options.fit_prompt
    return None if fit_prompt is None else fit_prompt(effect, span, is_required)


def required_fitter(effect: Effect, span: PromptSpan) -> Fitter:
    fitter = fitter_for(effect, span, True)
    assert fitter is not None
    return fitter
