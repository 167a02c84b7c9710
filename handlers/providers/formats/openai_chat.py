"""OpenAI's Chat Completions, and the servers that copy it."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.parts import image_url, present, result_text, with_images_after_results
from greenroom.handlers.providers.formats.schemas import openai_format
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.data import JsonObject, encode

_STOPS = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_FAILED_STOPS = ("error", "insufficient_system_resource")


class OpenAI(Provider):
    """What OpenAI's two formats have in common."""

    base_url = "https://api.openai.com/v1"
    base_url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        self.is_openai = host == "api.openai.com" or re.match(r"gpt-(?!oss)|o\d", model) is not None
        self.effort = "none" if settings.thinking == "off" else settings.thinking

    def output_format(self, prompt: JsonObject) -> JsonObject | None:
        # Other servers enforce a schema with a grammar, which leaves the model no way to call a tool.
        if "output" not in prompt or (prompt["tools"] and not self.is_openai):
            return None
        return None if re.match(r"gpt-(3|4$|4-)", self.model) else openai_format(prompt["output"])


def openai_usage(inputs: int, outputs: int, details: JsonObject | None) -> dict[str, int]:
    usage = {"input_tokens": inputs, "output_tokens": outputs}
    if details:
        cache = {"cache_read_tokens": "cached_tokens", "cache_write_tokens": "cache_write_tokens"}
        usage.update((ours, int(details[theirs])) for ours, theirs in cache.items() if details.get(theirs))
    return usage


class OpenAIChat(OpenAI):
    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        self._is_deepseek = host == "api.deepseek.com"
        limit = {"max_completion_tokens" if self.is_openai else "max_tokens": settings.max_tokens}
        self._fixed = present(model=model, temperature=settings.temperature, **limit)
        if self._is_deepseek and settings.thinking:
            self._fixed["thinking"] = {"type": "disabled" if settings.thinking == "off" else "enabled"}
        elif self.effort:
            self._fixed["reasoning_effort"] = self.effort

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        messages = [{"role": "system", "content": prompt["system"]}] if prompt["system"] else []
        messages += [
            message if len(message) == 2 and type(message["content"]) is str else self._message(message)
            for message in with_images_after_results(prompt["messages"])
        ]
        body = {**self._fixed, "messages": messages}
        if tools := prompt["tools"]:
            body["tools"] = [{"type": "function", "function": tool} for tool in tools]
            if choice := self.tool_choice(prompt):
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
            if self.settings.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = self.settings.parallel_tool_calls
        if output := self.output_format(prompt):
            schema_mode = {"type": "json_schema", "json_schema": output}
            body["response_format"] = {"type": "json_object"} if self._is_deepseek else schema_mode
        if stream:
            body.update(stream=True, stream_options={"include_usage": True})
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)

    def _message(self, message: JsonObject) -> JsonObject:
        if message["role"] == "tool":
            return {"role": "tool", "tool_call_id": message["tool_call_id"], "content": result_text(message)}
        if message["role"] != "assistant":
            return {"role": message["role"], "content": _content(message["content"])}
        sent: JsonObject = {"role": "assistant", "content": text_of(message["content"])}
        if own := self.unseal(message):
            sent.update(own)
        returns_thinking = sent.pop("returns_thinking", False)
        if calls := message.get("tool_calls"):
            sent["content"], sent["tool_calls"] = sent["content"] or None, [self._call(call) for call in calls]
            if returns_thinking or self._is_deepseek:  # DeepSeek wants the field on other models' calls too.
                sent["reasoning_content"] = message.get("thinking", "") if returns_thinking else ""
        return sent

    def _call(self, call: JsonObject) -> JsonObject:
        function = {"name": call["name"], "arguments": encode(call["arguments"]).decode()}
        return {"id": call["id"], "type": "function", "function": function, **(self.unseal(call) or {})}


def _content(content: Content) -> Content:
    if isinstance(content, str):
        return content
    return [
        part if part["type"] == "text" else {"type": "image_url", "image_url": {"url": image_url(part)}}
        for part in content
    ]


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | JsonObject | None = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[JsonObject] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[JsonObject] | None = None
    tool_calls: list[_Call] | None = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: JsonObject | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = decoder(_Chunk)


class _Reader(Reader):
    def __init__(self, provider: Provider, draft: Draft) -> None:
        super().__init__(provider, draft)
        self._calls: list[JsonObject] = []
        self._open_calls: dict[int | None, JsonObject] = {}
        self._details: list[tuple[JsonObject, dict[str, list[str]]]] = []
        self._own: JsonObject = {}

    def read_event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.ended = True
            return True
        chunk = _decode(data)
        if usage := chunk.usage:
            inputs = usage.prompt_tokens or 0
            # Gemini's compatible endpoint counts thinking only in the total.
            outputs = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - inputs)
            self.draft.usage = openai_usage(inputs, outputs, usage.prompt_tokens_details)
        if chunk.error:
            raise reported_failure(chunk.error)
        if not chunk.choices or (choice := chunk.choices[0]).index:
            return False
        progress = False
        if delta := choice.delta or choice.message:
            if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
                self._read_reasoning(delta)
                progress = True
            if content := delta.content:
                if isinstance(content, str):
                    self.draft.add_text(content)
                else:
                    self._read_parts(content)
                progress = True
            if delta.tool_calls or delta.refusal or delta.extra_content:
                self._read_rest(delta, whole=choice.delta is None)
                progress = True
        if reason := choice.finish_reason:
            if reason in _FAILED_STOPS:
                raise reported_failure(choice.error or f"the reply stopped with {reason!r}")
            self.draft.stop = _STOPS.get(reason, self.draft.stop)
        if reason or (choice.message and not choice.delta):
            self.complete = progress = True
        return progress

    def finish(self) -> None:
        draft = self.draft
        if self._calls:
            draft.calls = [call | {"arguments": "".join(call["arguments"])} for call in self._calls]
        else:
            self._own.pop("returns_thinking", None)
        if self._details:
            self._own["reasoning_details"] = [
                detail | {name: "".join(pieces) for name, pieces in texts.items()} for detail, texts in self._details
            ]
        if self.refusal:
            draft.stop = "refusal"
        draft.native = self.provider.seal(self._own)

    def _read_reasoning(self, delta: _Delta) -> None:
        if delta.reasoning_content:
            self._own["returns_thinking"] = True
        self.draft.add_thinking(delta.reasoning_content or delta.reasoning or "")
        for fragment in delta.reasoning_details or ():  # OpenRouter streams the text, and then its signature.
            last = self._details[-1][0] if self._details else None
            if not last or "data" in fragment or any(last.get(key) != fragment.get(key) for key in ("type", "index")):
                self._details.append(({}, {}))
            detail, texts = self._details[-1]
            for name, value in fragment.items():
                self.held += len(value) if isinstance(value, str) and name in ("data", "text", "summary") else 0
                if name in ("text", "summary") and isinstance(value, str):
                    texts.setdefault(name, []).append(value)
                elif value or name not in detail:
                    detail[name] = value

    def _read_parts(self, parts: list[JsonObject]) -> None:
        """Mistral's content."""
        for part in parts:
            if part.get("type") == "text":
                self.draft.add_text(part["text"])
            elif part.get("type") == "thinking":
                self.draft.add_thinking("".join(inner["text"] for inner in part["thinking"] if "text" in inner))

    def _read_rest(self, delta: _Delta, whole: bool) -> None:
        if delta.refusal:
            self.refusal += delta.refusal
            self.held += len(delta.refusal)
        if delta.extra_content:
            self._own["extra_content"] = delta.extra_content
        for fragment in delta.tool_calls or ():
            function = fragment.function or _Function()
            call = self._open_calls.get(fragment.index)
            # Some servers give every call the same index, or none.
            named_again = call and call["name"] and function.name
            if (
                not call
                or whole
                or (named_again and (fragment.index is None or fragment.id not in (None, "", call["id"])))
            ):
                call = self._open_calls[fragment.index] = {"id": None, "name": None, "arguments": []}
                self._calls.append(call)
            call["id"] = call["id"] or fragment.id
            call["name"] = call["name"] or function.name
            given = function.arguments or ""
            call["arguments"].append(given if isinstance(given, str) else encode(given).decode())
            self.held += len(call["arguments"][-1]) + 1
            if fragment.extra_content:
                call["native"] = self.provider.seal({"extra_content": fragment.extra_content})
