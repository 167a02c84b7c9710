"""What `greenroom.model` can be told."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import UsageError

Level = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
_Count = Annotated[int, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's settings, in the same words for every provider. `None` leaves the choice to the provider."""

    stream: bool | None = None
    max_retries: Annotated[int, msgspec.Meta(ge=0)] = 2
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = 600
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    max_tokens: _Count | None = None
    thinking: Level | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    cache: bool = True
    safety_settings: dict[str, str] | list[dict[str, str]] | None = None
    context_window: _Count | None = None
    extra_body: dict[str, Any] = {}


def to_settings(given: Mapping[str, Any]) -> Settings:
    if unknown := given.keys() - Settings.__struct_fields__:
        raise UsageError(
            f"a model has no setting {min(unknown)!r}; its settings are base_url, api_key, auth, headers, client, "
            f"{', '.join(Settings.__struct_fields__)}. Any other field of the request goes in extra_body"
        )
    checked = dict(given)
    if isinstance(thinking := given.get("thinking"), bool):
        checked["thinking"] = "medium" if thinking else "off"
    if "extra_body" in given:
        checked["extra_body"] = to_plain(given["extra_body"] or {}, "extra_body")
    try:
        settings = msgspec.convert(checked, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"a model's setting is wrong: {str(error).replace('$.', '')}") from None
    if not isinstance(settings.extra_body.get("tools", []), list):
        raise UsageError("the tools in extra_body are a list, which is added to the agent's own")
    return settings


def with_extra(body: JsonObject, extra: JsonObject) -> JsonObject:
    """The request with `extra_body`, whose tools join the agent's."""
    merged = overlaid(body, extra)
    if "tools" in extra:
        merged["tools"] = [*body.get("tools", ()), *extra["tools"]]
    return merged


def overlaid(body: JsonObject, extra: JsonObject) -> JsonObject:
    """A copy of the body with the user's own fields. Objects are merged, and `None` removes a field."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = overlaid(merged[name], value)
        else:
            merged[name] = value
    return merged
