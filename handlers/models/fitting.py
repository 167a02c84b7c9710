"""All that a model call asks of compaction, and the one place that names it."""

from __future__ import annotations

from typing import Protocol

from greenroom.handlers.effect import Effect
from greenroom.handlers.models.backend import CallableBackend
from greenroom.handlers.models.prompt import SMALL, SUMMARY
from greenroom.handlers.models.repair.counts import WINDOWS
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import JsonObject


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


def may_need_fitting(effect: Effect) -> bool:
    """A test that is cheap enough for every model call. While it is false, compaction is not even imported.

    A callable has no known window, so only the option, or a refusal, compacts its prompts.
    """
    turn, options = effect.turn, effect.options
    return (
        (type(options.llm) is not CallableBackend and turn.history.offsets[-1] > SMALL)
        or SUMMARY in turn.state.private
        or WINDOWS in turn.state.private
        or "compaction" in options.given
        or options.middleware.compaction is not None
    )


def fitter_for(effect: Effect, tools: Tools, history: History, start: int, stop: int) -> Fitter:
    from greenroom.handlers.features import compaction

    return compaction.Fitter(effect, tools, history, start, stop)
