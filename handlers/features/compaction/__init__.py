"""Keeping prompts inside the context window, by summarising their older messages."""

from greenroom.handlers.features.compaction.fitting import Fitter
from greenroom.handlers.features.compaction.settings import Compaction, apply

__all__ = ["Compaction", "Fitter", "apply"]
