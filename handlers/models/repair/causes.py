"""What a refusal seems to be about. Its words only decide which repair is tried first."""

from __future__ import annotations

import re
from typing import Literal, TypeGuard

from greenroom.protocol.errors import ContextOverflow, InvalidRequest, ModelError

Cause = Literal["overflow", "flagged", "media", "reasoning", "unknown"]

_WORDS: dict[Cause, str] = {
    "flagged": r"flagged|policy|content.?filter|moderation|inappropriate|prohibited|unsafe",
    "media": r"image|document\b|pdf|media|mime|\bvision|multimodal",
    "reasoning": r"signature|encrypted|thinking|reasoning",
}


def is_refusal(error: Exception) -> TypeGuard[ModelError]:
    """Whether another prompt might be taken. An error that names a setting may still be about the messages."""
    if isinstance(error, ModelError) and error.refusal is not None:
        return True
    return isinstance(error, InvalidRequest) or (type(error) is ModelError and error.status in (400, 422))


def cause_of(refusal: ModelError) -> Cause:
    refusal = refusal.refusal or refusal
    if isinstance(refusal, ContextOverflow):
        return "overflow"
    said = str(refusal)[:2000].lower()
    return next((cause for cause, words in _WORDS.items() if re.search(words, said)), "unknown")
