"""Keeping keys out of errors. Servers quote the keys that they refuse."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

_SHORTEST = 6  # Hiding a placeholder such as "x" would only garble the message.
_names_a_key = re.compile("key|token|secret|pass|credential|auth", re.IGNORECASE).search

fits_header = re.compile(r"[ -~]*").fullmatch


def censored(text: str, keys: Iterable[str]) -> str:
    """The longest key goes first, since it may hold a shorter one."""
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST:
            text = text.replace(key, "[key]")
    return text


def keys_in_headers(headers: Mapping[str, str]) -> list[str]:
    """Any value may be a key, and so may one word of it, as in `Bearer …`."""
    return [text for value in headers.values() for text in (value, *value.split()) if text.lower() != "bearer"]


def keys_by_name(values: Mapping[str, str]) -> list[str]:
    """The values whose names, such as `API_KEY`, say that they are secret."""
    return [value for name, value in values.items() if _names_a_key(name)]
