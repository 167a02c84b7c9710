"""Prices and context windows, from the table that genai-prices ships. It is slow to import, so it loads on use."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_VENDORS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "google",
    "vertex": "google",
    "bedrock": "aws",
    "xai": "x-ai",
}


def price(model: str | None, host: str | None, tokens: dict[str, int]) -> float | None:
    """What one request costs in US dollars, or `None` if the table does not say."""
    found = _find(model, host) if model else None
    if found is None:
        return None
    from genai_prices import Usage

    vendor, facts = found
    try:
        calculation = facts.calc_price(Usage(**{kind: count for kind, count in tokens.items() if count}), vendor)
    except ValueError:  # The counts contradict each other.
        return None
    total = float(calculation.total_price)
    return None if not total and any(tokens.values()) else total  # The table lists some models without a price.


def context_window(model: str, host: str | None) -> int | None:
    found = _find(model, host)
    return found[1].context_window if found else None


@lru_cache(maxsize=256)
def _find(model: str, host: str | None) -> tuple[Provider, ModelInfo] | None:
    """The host decides whose price it is. One that the table does not know is taken for a gateway to the vendor."""
    prefix, _, name = model.partition(":")
    if prefix == "ollama":
        return None
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    vendor = None
    with suppress(LookupError):
        vendor = table.find_provider(None, None, f"https://{host}/")
    try:
        return table.find_provider_model(name, vendor, _VENDORS.get(prefix, prefix), None)
    except LookupError:
        return None
