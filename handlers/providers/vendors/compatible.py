"""Vendors that speak Chat Completions, and where they depart from it."""

from __future__ import annotations

from greenroom.handlers.providers.formats.openai_chat import OpenAIChat
from greenroom.handlers.providers.formats.parts import present, taken
from greenroom.protocol.data import JsonObject


class _Compatible(OpenAIChat):
    base_url_variable = None


class OpenRouter(_Compatible):
    base_url = "https://openrouter.ai/api/v1"
    key_variables = ("OPENROUTER_API_KEY",)
    fetches_documents = True

    def thinking_fields(self, has_tools: bool) -> JsonObject:
        return {"reasoning": {"effort": self.effort}} if self.effort else {}

    def web_search(self, options: JsonObject) -> JsonObject:
        names = {"blocked_domains": "excluded_domains", "location": "user_location"}
        parameters = taken(options, "allowed_domains", "max_uses", **names)
        return present(type="openrouter:web_search", parameters=parameters or None)


class Groq(_Compatible):
    base_url = "https://api.groq.com/openai/v1"
    key_variables = ("GROQ_API_KEY",)
    server = "groq"

    def web_search(self, options: JsonObject) -> JsonObject:
        return {"type": "browser_search"} if self.profile.family == "gpt-oss" else super().web_search(options)


class DeepSeek(_Compatible):
    base_url = "https://api.deepseek.com"
    key_variables = ("DEEPSEEK_API_KEY",)
    server = "deepseek"
    reads_pdfs = False

    def thinking_fields(self, has_tools: bool) -> JsonObject:
        if self.level == "off":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": self.level} if self.level else {}

    def response_format(self, output: JsonObject) -> JsonObject:
        return {"type": "json_object"}


class Mistral(_Compatible):
    base_url = "https://api.mistral.ai/v1"
    key_variables = ("MISTRAL_API_KEY",)
    server = "mistral"
    asks_for_usage = False
    fetches_documents = True

    def document(self, url: str, name: str) -> JsonObject:
        return {"type": "document_url", "document_url": url, "document_name": name}


class XAI(_Compatible):
    base_url = "https://api.x.ai/v1"
    key_variables = ("XAI_API_KEY",)
    reads_pdfs = False


class Together(_Compatible):
    base_url = "https://api.together.xyz/v1"
    key_variables = ("TOGETHER_API_KEY",)
    reads_pdfs = False
