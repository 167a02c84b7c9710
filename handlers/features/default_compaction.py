"""The compaction that every agent has. Until a prompt may need it, its package is not even imported."""

from __future__ import annotations

from greenroom.handlers.effect import Effect
from greenroom.handlers.models.backend import CallableBackend
from greenroom.handlers.models.fitting import SMALL, SUMMARY, Fitter, PromptSpan
from greenroom.handlers.models.repair.counts import WINDOWS
from greenroom.protocol.conversation.state import State


def summarised(state: State) -> int:
    """How many messages the stored summary stands for."""
    return int(state.private[SUMMARY]["to"]) if SUMMARY in state.private else 0


def fit_when_needed(effect: Effect, span: PromptSpan, is_required: bool) -> Fitter | None:
    """A callable has no known window, so only the option, or a refusal, compacts its prompts."""
    private = effect.turn.state.private
    is_large = type(effect.options.llm) is not CallableBackend and span.history.offsets[-1] > SMALL
    if not (is_required or is_large or SUMMARY in private or WINDOWS in private):
        return None
    from greenroom.handlers.features.compaction import DEFAULT

    return DEFAULT.fit_prompt(effect, span, is_required)
