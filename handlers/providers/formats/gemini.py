"""Google's Gemini API."""

from __future__ import annotations

import re
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

from msgspec import Struct

from greenroom.handlers.models.draft import ITEM_SIZE, Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.parts import (
    BUDGETS,
    OPENING,
    in_order,
    part_text,
    present,
    result_text,
    with_media_after_results,
)
from greenroom.handlers.providers.formats.schemas import narrowed
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.data import JsonObject

_UNSIGNED = "skip_thought_signature_validator"
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_IMAGE_TYPES = {"png": "image/png", "gif": "image/gif", "webp": "image/webp", "heic": "image/heic"}
_is_refusal = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|MODEL_ARMOR").search


class _Text(Struct, gc=False):
    text: str


class _Turn(Struct, gc=False):
    """One is made for every message of every request, and a struct is cheaper to make and encode than a dict."""

    role: str
    parts: list[Any]


class _Call(Struct, omit_defaults=True, gc=False):
    name: str
    args: JsonObject
    id: str | None = None


class _CallPart(Struct, rename="camel", omit_defaults=True, gc=False):
    function_call: _Call
    thought_signature: str | None = None


class _Result(Struct, omit_defaults=True, gc=False):
    name: str
    response: JsonObject
    id: str | None = None


class _ResultPart(Struct, rename="camel", gc=False):
    function_response: _Result


class Gemini(Provider):
    base_url = "https://generativelanguage.googleapis.com"
    base_url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    takes_hosted_tools = True
    server = "gemini"
    models_path: ClassVar[str] = "/v1beta/models"
    shows_hosted_calls: ClassVar[bool] = True
    """Whether hosted tools can go beside functions only if their calls are in the conversation."""

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model.removeprefix("models/"), settings, host)
        self._before_3 = self.profile.thinking_budget
        self._config = present(temperature=self.temperature, maxOutputTokens=self.max_tokens)
        if level := self.level:
            amount = {"thinkingBudget": BUDGETS[level]} if self._before_3 else {"thinkingLevel": level.upper()}
            self._config["thinkingConfig"] = {"includeThoughts": settings.thinking != "off", **amount}
        self._safety = settings.safety_settings
        if isinstance(self._safety, dict):
            self._safety = [{"category": name, "threshold": value} for name, value in self._safety.items()]

    def path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{self.models_path}/{quote(self.model, safe='')}:{method}"

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        body: JsonObject = {"contents": self._contents(prompt["messages"])}
        if prompt["system"]:
            body["systemInstruction"] = {"parts": [{"text": prompt["system"]}]}
        if tools := prompt["tools"]:
            body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in tools]}]
            if choice := self.tool_choice(prompt):
                named = {"mode": "ANY", "allowedFunctionNames": [choice]}
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]} if choice in _MODES else named}
        if hosted := prompt.get("hosted_tools"):
            body["tools"] = body.get("tools", []) + hosted
        if tools and (hosted or "tools" in self.settings.extra_body) and self.shows_hosted_calls and not self._before_3:
            body["toolConfig"] = body.get("toolConfig", {}) | {"includeServerSideToolInvocations": True}
        config = self._config
        if self.has_output_mode(prompt):
            schema = narrowed(prompt["output"], "gemini")
            config = config | present(responseMimeType="application/json", responseJsonSchema=schema)
        return body | present(generationConfig=config or None, safetySettings=self._safety)

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)

    def web_search(self, options: JsonObject) -> JsonObject:
        return {"googleSearch": {}}

    def _contents(self, messages: list[JsonObject]) -> list[_Turn]:
        """Messages of one role share a turn, but results keep a turn to themselves."""
        contents: list[_Turn] = []
        calls: dict[str, JsonObject] = {}
        last_role = None
        for message in with_media_after_results(messages):
            role, content = message["role"], message["content"]
            parts: list[Any]
            if len(message) == 2 and type(content) is str:
                parts = [_Text(content)]
            elif role == "assistant":
                calls = {call["id"]: call for call in message.get("tool_calls", ())}
                parts = self._reply(message)
            elif role == "tool":
                parts = [self._result(message, calls.get(message["tool_call_id"], {"name": "unknown"}))]
            else:
                parts = [{"text": content}] if type(content) is str else [_part(part) for part in content]
            if role == last_role:
                contents[-1].parts += parts
            elif parts:
                contents.append(_Turn("model" if role == "assistant" else "user", parts))
                last_role = role
        if contents and contents[0].role != "user":
            contents.insert(0, _Turn("user", [_Text(OPENING)]))
        return contents

    def _reply(self, message: JsonObject) -> list[Any]:
        parts: list[Any] = []
        is_first_call = True
        for kind, value, fields in in_order(message, self.unseal(message)):
            if kind == "call":
                own = self.unseal(value) or {}
                signature = own.get("signature") or (_UNSIGNED if is_first_call and not self._before_3 else None)
                parts.append(_CallPart(_Call(value["name"], value["arguments"], own.get("id")), signature))
                is_first_call = False
            elif kind == "opaque" or value["text"] or fields:
                parts.append(value | fields)
        return parts

    def _result(self, message: JsonObject, call: JsonObject) -> _ResultPart:
        response = {"error" if message.get("is_error") else "output": result_text(message)}
        own = self.unseal(call) or {}
        return _ResultPart(_Result(call["name"], response, own.get("id")))


def _declaration(tool: JsonObject) -> JsonObject:
    return {"name": tool["name"], "description": tool["description"], "parametersJsonSchema": tool["parameters"]}


def _part(part: JsonObject) -> JsonObject:
    if "text" in part:
        return {"text": part_text(part)}
    if "data" in part:
        return {"inlineData": {"mimeType": part["media_type"], "data": part["data"]}}
    suffix = urlsplit(part["url"]).path.rpartition(".")[2].lower()
    media_type = part.get("media_type") or _IMAGE_TYPES.get(suffix, "image/jpeg")
    return {"fileData": {"mimeType": media_type, "fileUri": part["url"]}}


class _Part(Struct, rename="camel", gc=False):
    text: str = ""
    thought: bool = False
    thought_signature: str | None = None
    function_call: JsonObject | None = None
    tool_call: JsonObject | None = None
    tool_response: JsonObject | None = None
    executable_code: JsonObject | None = None
    code_execution_result: JsonObject | None = None

    def hosted_work(self) -> JsonObject:
        return present(
            toolCall=self.tool_call,
            toolResponse=self.tool_response,
            executableCode=self.executable_code,
            codeExecutionResult=self.code_execution_result,
        )


class _Content(Struct, gc=False):
    parts: tuple[_Part, ...] = ()


class _Candidate(Struct, rename="camel", gc=False):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str = ""
    continuation_token: str | None = None
    grounding_metadata: JsonObject | None = None


class _Usage(Struct, rename="camel", gc=False):
    prompt_token_count: int | None = None
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    cached_content_token_count: int = 0


class _Response(Struct, rename="camel", gc=False):
    candidates: tuple[_Candidate, ...] = ()
    usage_metadata: _Usage | None = None
    prompt_feedback: JsonObject | None = None
    error: Any = None


_decode = decoder(_Response)


class _Reader(Reader):
    def __init__(self, provider: Provider, draft: Draft) -> None:
        super().__init__(provider, draft)
        self._layout: list[JsonObject] = []
        self._unsigned_text = 0
        """The length of the text since the last slot of the layout."""
        self._token: str | None = None
        self._searches = 0

    def read_event(self, data: bytes) -> bool:
        response = _decode(data)
        draft = self.draft
        if (usage := response.usage_metadata) and usage.prompt_token_count is not None:
            outputs = usage.candidates_token_count + usage.thoughts_token_count
            draft.usage = {"input_tokens": usage.prompt_token_count, "output_tokens": outputs}
            if usage.cached_content_token_count:
                draft.usage["cache_read_tokens"] = usage.cached_content_token_count
        if response.error:
            raise reported_failure(response.error)
        if response.prompt_feedback and response.prompt_feedback.get("blockReason"):
            draft.stop, self.complete = "refusal", True
        if not response.candidates or (candidate := response.candidates[0]).index:
            return False
        progress, slots = False, len(self._layout)
        for part in candidate.content.parts if candidate.content else ():
            if part.thought or part.thought_signature or not part.text:
                progress |= self._read_part(part)
            else:
                draft.add_text(part.text)
                self._unsigned_text += len(part.text)
                progress = True
        if added := len(self._layout) - slots:  # It held a call or a signature.
            self.held += len(data) + ITEM_SIZE * added
        if grounding := candidate.grounding_metadata:
            if queries := len(grounding.get("webSearchQueries", ())):
                self._searches = 1 if self.provider.profile.thinking_budget else queries  # Gemini 2 bills by prompt.
            for chunk in grounding.get("groundingChunks", ()):
                source = chunk.get("web") or chunk.get("retrievedContext") or chunk.get("maps") or {}
                draft.cite(source.get("uri"), source.get("title"))
        if candidate.continuation_token:
            self._token = candidate.continuation_token
        if reason := candidate.finish_reason:
            if self._searches:
                draft.usage["web_searches"] = self._searches
            self.paused = reason == "CONTINUATION" and self._token is not None
            if reason == "MAX_TOKENS" or _is_refusal(reason):
                draft.stop = "length" if reason == "MAX_TOKENS" else "refusal"
            elif reason != "STOP" and not self.paused:
                raise reported_failure(f"the reply stopped with {reason} {candidate.finish_message}".strip())
            self.complete = True
        return progress

    def continuation(self, body: JsonObject) -> JsonObject:
        token, self._token, self._searches = self._token, None, 0
        return body | {"continuationToken": token}

    def finish(self) -> None:
        if any("fields" in slot for slot in self._layout):
            self._end_text()
            self.draft.native = self.provider.seal(self._layout)

    def _read_part(self, part: _Part) -> bool:
        """Read any part but plain text. False if it had nothing."""
        signed = {"fields": present(thoughtSignature=part.thought_signature)}
        if call := part.function_call:
            own = self.provider.seal(present(id=call.get("id"), signature=part.thought_signature))
            read = {"id": call.get("id"), "name": call.get("name"), "arguments": call.get("args") or "{}"}
            self.draft.calls.append(read | {"native": own})
            slot: JsonObject = {"call": True}
        elif part.thought:
            self.draft.add_thinking(part.text)
            if not part.thought_signature:
                return True
            slot = {"opaque": {"text": part.text, "thought": True}, **signed}
        elif work := part.hosted_work():
            slot = {"opaque": work, **signed}
        elif not part.thought_signature:
            return False
        else:
            self.draft.add_text(part.text)
            slot = {"text": len(part.text), **signed}
        self._end_text()
        self._layout.append(slot)
        return True

    def _end_text(self) -> None:
        if self._unsigned_text:
            self._layout.append({"text": self._unsigned_text})
            self._unsigned_text = 0
