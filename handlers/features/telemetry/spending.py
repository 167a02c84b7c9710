"""Models, tokens and cost, as attributes."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.usage import ModelCall, Usage

_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_FEW = 8
_looked_up: set[tuple[str | None, str | None]] = set()
"""The models and hosts whose prices are at hand, so that working out a cost is only arithmetic."""


def labels_of(model: object) -> dict[str, str]:
    """The provider and the model of a model string. Anything else is a user's own function."""
    prefix, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if not name:
        return {"gen_ai.provider.name": "custom"}
    return {"gen_ai.provider.name": _PROVIDERS.get(prefix, prefix), "gen_ai.request.model": name}


def origin_of(call: ModelCall) -> dict[str, str]:
    found = {"gen_ai.response.model": labels_of(call.model).get("gen_ai.request.model"), "server.address": call.host}
    return {name: value for name, value in found.items() if value}


async def costs_of(calls: Sequence[ModelCall]) -> list[float | None]:
    """Many calls are priced on a thread, and so is a model's first, which may load the whole table."""
    models = {(call.model, call.host) for call in calls if call.model}
    if models <= _looked_up:
        if len(calls) <= _FEW:
            return _costs(calls)
    elif (task := asyncio.current_task()) and task.cancelling():  # A cancel does not wait for the table.
        return [None] * len(calls)
    costs = await on_thread(_costs, calls)
    _looked_up.update(models)
    return costs


def _costs(calls: Sequence[ModelCall]) -> list[float | None]:
    return [call.cost for call in calls]


def totals(usage: Usage, costs: Sequence[float | None]) -> dict[str, float]:
    """A sum of costs that leaves a call out would mislead, so then there is none."""
    found: dict[str, float] = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
    if None not in costs:
        found["greenroom.cost"] = sum(filter(None, costs), 0.0)
    return found
