"""Keeping prompts inside the context window, by summarising their older messages."""

from __future__ import annotations

from greenroom.handlers.effect import Effect
from greenroom.handlers.feature import Feature
from greenroom.handlers.features.compaction.fitting import Compactor
from greenroom.handlers.features.compaction.settings import CompactionSettings
from greenroom.handlers.models.fitting import Fitter, PromptSpan
from greenroom.handlers.options import Options
from greenroom.protocol.errors import UsageError


class Compaction(CompactionSettings):
    """When and how older messages are summarised for later prompts. The history itself stays whole.

    Old tool results are cleared instead if that brings the messages down to 60% of the size that starts a compaction.
    A call and its results are summarised together or kept together, and each pass is given the summary before it.
    A part that is too large for one call is read in several. A summary that is cut off is asked for once more, shorter.
    The summary is stored with its branch, so `clear_history` ends it.
    """

    def fit_prompt(self, effect: Effect, span: PromptSpan, _is_required: bool) -> Fitter:
        return Compactor(effect, span, self, automatic=True)


DEFAULT = Compaction()


def feature(options: Options) -> Feature:
    given = options.given["compaction"]
    if not isinstance(given, Compaction | bool):
        raise UsageError(f"compaction is a greenroom.Compaction, or False; got {given!r:.80}")
    if options.middleware.fit_prompt is not None:
        raise UsageError("give either the compaction option or the Summarization middleware, not both")
    if given is False:
        return Feature(
            fit_prompt=lambda effect, span, _: Compactor(effect, span, DEFAULT, automatic=False), reads_history=False
        )
    return Feature(fit_prompt=(DEFAULT if given is True else given).fit_prompt, reads_history=False)
