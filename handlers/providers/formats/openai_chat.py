"""OpenAI's Chat Completions, and the servers that copy it."""

from __future__ import annotations

import re
from operator import itemgetter
from typing import Any, ClassVar

from msgspec import Struct

from greenroom.handlers.models.draft import ITEM_SIZE, Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.call_fragments import StreamedCalls
from greenroom.handlers.providers.formats.openai import OpenAI, cite, is_own_host, openai_usage
from greenroom.handlers.providers.formats.parts import (
    OPENING,
    digest,
    file_name,
    is_newest,
    media_url,
    part_text,
    present,
    result_text,
    shown,
    with_media_after_results,
)
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import PDF, Content, text_of
from greenroom.protocol.data import JsonObject, encode

_STOPS = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_FAILED_STOPS = ("error", "insufficient_system_resource")
_USERS_TURN = {"role": "user", "content": OPENING}
_MODELS_TURN = {"role": "assistant", "content": "(No answer yet.)"}
_BETWEEN = {
    ("system", "assistant"): _USERS_TURN,
    ("assistant", "assistant"): _USERS_TURN,
    ("user", "user"): _MODELS_TURN,
    ("tool", "user"): _MODELS_TURN,
}
_GAPS = ("system", *map("".join, _BETWEEN))


class OpenAIChat(OpenAI):
    format_name = "OpenAIChat"
    reads_pdfs: ClassVar[bool] = True
    fetches_documents: ClassVar[bool] = False
    asks_for_usage: ClassVar[bool] = True

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        is_openai = is_own_host(host) or self.profile.family == "gpt"
        limit = {"max_completion_tokens" if is_openai else "max_tokens": self.max_tokens}
        self._fixed = present(model=model, temperature=self.temperature, **limit)
        self._takes_id = re.compile(self.profile.call_id).fullmatch

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        tools = prompt["tools"]
        messages = [
            message if len(message) == 2 and type(message["content"]) is str else self._message(message, prompt)
            for message in with_media_after_results(prompt["messages"])
        ]
        if self.profile.alternates:
            messages = _alternating(messages)
        if prompt["system"]:
            messages.insert(0, {"role": "system", "content": prompt["system"]})
        body = {**self._fixed, **self.thinking_fields(bool(tools)), "messages": messages}
        if tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in tools]
            if choice := self.tool_choice(prompt):
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
            if self.settings.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = self.settings.parallel_tool_calls
        if "hosted_tools" in prompt:
            body["tools"] = body.get("tools", []) + prompt["hosted_tools"]
        if output := self.output_format(prompt):
            body["response_format"] = self.response_format(output)
        if stream:
            body.update(present(stream=True, stream_options={"include_usage": True} if self.asks_for_usage else None))
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)

    def thinking_fields(self, has_tools: bool) -> JsonObject:
        effort, profile = self.effort, self.profile
        if not effort and has_tools and profile.api == "responses" and "off" in profile.levels:
            effort = "none"  # In this format, such a model takes tools only if it does not think.
        return {"reasoning_effort": effort} if effort else {}

    def response_format(self, output: JsonObject) -> JsonObject:
        return {"type": "json_schema", "json_schema": output}

    def document(self, url: str, name: str) -> JsonObject:
        return {"type": "file", "file": {"filename": name, "file_data": url}}

    def _message(self, message: JsonObject, prompt: JsonObject) -> JsonObject:
        if message["role"] == "tool":
            return {"role": "tool", "tool_call_id": self._id(message["tool_call_id"]), "content": result_text(message)}
        if message["role"] != "assistant":
            return {"role": message["role"], "content": self._content(message["content"], is_newest(message, prompt))}
        sent: JsonObject = {"role": "assistant", "content": text_of(message["content"])}
        if own := self.unseal(message):
            sent.update(own)
        calls = message.get("tool_calls")
        if calls:
            sent["content"], sent["tool_calls"] = sent["content"] or None, [self._call(call) for call in calls]
        if sent.pop("returns_thinking", False) and (calls or prompt["tools"]):
            sent["reasoning_content"] = message.get("thinking", "")
        elif calls and self.profile.returns_reasoning:  # It wants the field on other models' calls too.
            sent["reasoning_content"] = ""
        return sent

    def _id(self, call_id: str) -> str:
        return call_id if self._takes_id(call_id) else digest(call_id)

    def _call(self, call: JsonObject) -> JsonObject:
        function = {"name": call["name"], "arguments": encode(call["arguments"]).decode()}
        return {"id": self._id(call["id"]), "type": "function", "function": function, **(self.unseal(call) or {})}

    def _content(self, content: Content, is_new: bool) -> Content:
        if isinstance(content, str):
            return content
        parts = shown(content, self._obstacle, is_new)
        if all("text" in part for part in parts):  # A server for text alone may take no list.
            return "\n".join(map(part_text, parts))
        return [self._part(part) for part in parts]

    def _part(self, part: JsonObject) -> JsonObject:
        if "text" in part:
            return {"type": "text", "text": part_text(part)}
        if part["type"] == "document":
            return self.document(media_url(part), file_name(part))
        return {"type": "image_url", "image_url": {"url": media_url(part)}}

    def _obstacle(self, part: JsonObject) -> str | None:
        if part["type"] != "document":
            return None
        if part["media_type"] == PDF and not self.reads_pdfs:
            return f"{self.model} cannot read a PDF document; give its text"
        if "url" in part and not (self.fetches_documents and part["media_type"] == PDF):
            return "Chat Completions cannot fetch a document by its URL; give the document's bytes or its Path"
        return None


def _alternating(messages: list[JsonObject]) -> list[JsonObject]:
    """Fill in the missing turns. Joining messages would change ones that the server has cached."""
    roles = "".join(map(itemgetter("role"), messages))
    if not (roles.startswith("assistant") or any(map(roles.__contains__, _GAPS))):
        return messages
    sent: list[JsonObject] = []
    last = "system"
    for message in messages:
        if message["role"] == "system" and sent:  # Such a template takes one only at the start.
            message = message | {"role": "user"}
        if filler := _BETWEEN.get((last, message["role"])):
            sent.append(filler)
        sent.append(message)
        last = message["role"]
    return sent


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
    annotations: list[JsonObject] | None = None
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
        self._calls = StreamedCalls()
        self._refusal: list[str] = []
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
            if delta.tool_calls or delta.refusal or delta.extra_content or delta.annotations:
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
        for call in self._calls.calls:
            arguments = "".join(call.pieces)
            draft.calls.append({"id": call.id, "name": call.name, "arguments": arguments, "native": call.native})
        if not (draft.calls or self.provider.profile.returns_reasoning):
            self._own.pop("returns_thinking", None)
        if self._details:
            self._own["reasoning_details"] = [
                detail | {name: "".join(pieces) for name, pieces in texts.items()} for detail, texts in self._details
            ]
        if self._refusal:
            draft.stop, self.refusal = "refusal", "".join(self._refusal)
        draft.native = self.provider.seal(self._own)

    def _read_reasoning(self, delta: _Delta) -> None:
        if delta.reasoning_content:
            self._own["returns_thinking"] = True
        self.draft.add_thinking(delta.reasoning_content or delta.reasoning or "")
        for fragment in delta.reasoning_details or ():  # OpenRouter streams the text, and then its signature.
            last = self._details[-1][0] if self._details else None
            if not last or "data" in fragment or any(last.get(key) != fragment.get(key) for key in ("type", "index")):
                self._details.append(({}, {}))
                self.held += ITEM_SIZE
            detail, texts = self._details[-1]
            for name, value in fragment.items():
                if name in ("text", "summary") and isinstance(value, str):
                    texts.setdefault(name, []).append(value)
                    self.held += len(value)
                elif name not in detail or (value and value != detail[name]):
                    detail[name] = value
                    self.held += len(encode([name, value]))

    def _read_parts(self, parts: list[JsonObject]) -> None:
        """Mistral's content."""
        for part in parts:
            if part.get("type") == "text":
                self.draft.add_text(part["text"])
            elif part.get("type") == "thinking":
                self.draft.add_thinking("".join(inner["text"] for inner in part["thinking"] if "text" in inner))

    def _read_rest(self, delta: _Delta, whole: bool) -> None:
        if delta.refusal:
            self._refusal.append(delta.refusal)
            self.held += len(delta.refusal)
        if delta.extra_content:
            self._own["extra_content"] = delta.extra_content
        cite(self.draft, delta.annotations or [])
        for fragment in delta.tool_calls or ():
            function = fragment.function or _Function()
            given = function.arguments or ""
            arguments = given if isinstance(given, str) else encode(given).decode()
            before = len(self._calls.calls)
            call = self._calls.add(fragment.index, fragment.id, function.name, arguments, whole=whole)
            if not whole:
                self.draft.show_arguments(call.place, call.name, call.take_unshown())
            self.held += len(arguments) + len(fragment.id or "") + len(function.name or "") + 1
            self.held += ITEM_SIZE * (len(self._calls.calls) - before)
            if fragment.extra_content:
                call.native = self.provider.seal({"extra_content": fragment.extra_content})
                self.held += len(encode(fragment.extra_content))
