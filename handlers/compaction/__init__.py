"""Keeping prompts inside the context window, by summarising their older messages."""

from greenroom.handlers.compaction.fitting import Fitter
from greenroom.handlers.compaction.settings import Compaction, apply

__all__ = ["Compaction", "Fitter", "apply"]
