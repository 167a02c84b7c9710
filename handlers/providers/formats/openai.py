"""What OpenAI's two formats have in common."""

from __future__ import annotations

import re
from typing import ClassVar

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.formats.schemas import openai_format
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.data import JsonObject

HOSTS = r"(\w+\.)?api\.openai\.com"
is_own_host = re.compile(HOSTS).fullmatch


class OpenAI(Provider):
    base_url = "https://api.openai.com/v1"
    base_url_variable: ClassVar[str | None] = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    takes_hosted_tools = True

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        self.effort = "none" if self.level == "off" else self.level

    def takes_root(self, schema: JsonObject) -> bool:
        return schema.get("type") == "object" or self.profile.output_mode == "never"

    def output_format(self, prompt: JsonObject) -> JsonObject | None:
        return openai_format(prompt["output"], self.profile.schema_limits) if self.has_output_mode(prompt) else None


def openai_usage(inputs: int, outputs: int, details: JsonObject | None) -> dict[str, int]:
    usage = {"input_tokens": inputs, "output_tokens": outputs}
    if details:
        cache = {"cache_read_tokens": "cached_tokens", "cache_write_tokens": "cache_write_tokens"}
        usage.update((ours, int(details[theirs])) for ours, theirs in cache.items() if details.get(theirs))
    return usage


def cite(draft: Draft, annotations: list[JsonObject]) -> None:
    for annotation in annotations:
        source = annotation.get("url_citation") or annotation  # Chat Completions nests it.
        draft.cite(source.get("url"), source.get("title") or source.get("filename"))
