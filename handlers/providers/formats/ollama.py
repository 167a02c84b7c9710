"""Ollama's own chat API."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from greenroom.handlers.models.draft import ITEM_SIZE, Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.parts import (
    is_newest,
    part_text,
    present,
    result_text,
    shown,
    with_media_after_results,
)
from greenroom.handlers.providers.framing import Framing, decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ContextOverflow, UsageError

_PORT = 11434


class Ollama(Provider):
    base_url = f"http://127.0.0.1:{_PORT}"
    base_url_variable = "OLLAMA_HOST"
    key_variables = ("OLLAMA_API_KEY",)
    needs_key = False
    framing = Framing

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        if settings.tool_choice not in (None, "auto", "none"):
            raise UsageError("Ollama cannot force a tool call, so tool_choice is 'auto' or 'none'")
        options = present(temperature=self.temperature, num_predict=self.max_tokens, num_ctx=settings.context_window)
        # Left to itself, Ollama drops what does not fit its window, and answers as if it had read it.
        self._fixed = present(model=model, options=options or None, truncate=False, shift=False)
        if self.level:
            self._fixed["think"] = self.level if self.profile.family == "gpt-oss" else self.level != "off"

    @classmethod
    def expand_url(cls, base_url: str) -> str:
        if "://" in base_url:
            return base_url
        given = urlsplit(f"//{base_url}")
        host = given.hostname or "127.0.0.1"
        return f"http://{f'[{host}]' if ':' in host else host}:{given.port or _PORT}{given.path}"

    def path(self, stream: bool) -> str:
        return "/api/chat"

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        messages = [{"role": "system", "content": prompt["system"]}] if prompt["system"] else []
        names: dict[str, str] = {}
        for message in with_media_after_results(prompt["messages"]):
            if len(message) == 2 and type(message["content"]) is str:
                messages.append(message)
            elif message["role"] == "assistant":
                names = {call["id"]: call["name"] for call in message.get("tool_calls", ())}
                messages.append(_reply(message))
            elif message["role"] == "tool":
                name = names.get(message["tool_call_id"], "unknown")
                messages.append({"role": "tool", "tool_name": name, "content": result_text(message)})
            else:
                messages.append(_with_images(message, is_newest(message, prompt)))
        body = {**self._fixed, "messages": messages, "stream": stream}
        if prompt["tools"] and self.settings.tool_choice != "none":
            body["tools"] = [{"type": "function", "function": tool} for tool in prompt["tools"]]
        elif "output" in prompt:  # Its grammar would leave the model no way to call a tool.
            body["format"] = prompt["output"]
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)


def _reply(message: JsonObject) -> JsonObject:
    sent: JsonObject = {"role": "assistant", "content": text_of(message["content"])}
    if thinking := message.get("thinking"):
        sent["thinking"] = thinking
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [
            {"type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}} for call in calls
        ]
    return sent


def _with_images(message: JsonObject, is_new: bool) -> JsonObject:
    if isinstance(message["content"], str):
        return {"role": message["role"], "content": message["content"]}
    parts = shown(message["content"], _obstacle, is_new)
    text = "\n".join(part_text(part) for part in parts if "text" in part)
    return present(
        role=message["role"], content=text, images=[part["data"] for part in parts if "data" in part] or None
    )


def _obstacle(part: JsonObject) -> str | None:
    if "url" in part:
        return f"Ollama cannot fetch the {part['type']} by its URL; give its bytes or its Path"
    return "Ollama cannot read a PDF document; give its text" if part["type"] == "document" else None


class _Function(Struct):
    name: str = ""
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Response(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = decoder(_Response)


class _Reader(Reader):
    def read_event(self, data: bytes) -> bool:
        response = _decode(data)
        if response.error:
            raise reported_failure(response.error)
        draft, message = self.draft, response.message or _Message()
        if message.thinking:
            draft.add_thinking(message.thinking)
        if message.content:
            draft.add_text(message.content)
        if message.tool_calls:
            self.held += len(data) + ITEM_SIZE * len(message.tool_calls)
            for call in message.tool_calls:
                arguments = call.function.arguments or "{}"
                draft.calls.append({"id": call.id, "name": call.function.name, "arguments": arguments})
        if response.done:
            self._end(response)
        return bool(message.content or message.thinking or message.tool_calls)

    def _end(self, response: _Response) -> None:
        inputs, settings = response.prompt_eval_count, self.provider.settings
        if inputs or response.eval_count:
            self.draft.usage = {"input_tokens": inputs, "output_tokens": response.eval_count}
        window = (settings.extra_body.get("options") or {}).get("num_ctx") or settings.context_window
        if window and inputs >= window:  # A server too old to know `truncate`.
            raise ContextOverflow(f"Ollama cut the prompt to its window of {window} tokens; raise context_window")
        self.draft.stop = "length" if response.done_reason == "length" else None
        self.complete = self.ended = True
