"""Anthropic's Messages."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.parts import BUDGETS, OPENING, in_order, present
from greenroom.handlers.providers.formats.schemas import narrowed
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader, follows_results
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

_VERSION = "2023-06-01"
_CACHED = {"type": "ephemeral"}
_MOST_UNSTREAMED_TOKENS = 21_333  # Anthropic's SDK refuses to wait for more without a stream.
_STOPS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class Anthropic(Provider):
    base_url = "https://api.anthropic.com"
    base_url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    may_end_silently = True

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        self._version = version = _version_of(model)
        level = settings.thinking
        most = (
            4096 if version == (3, 0) else 8192 if version == (3, 5) else 16_384 if level in (None, "off") else 32_000
        )
        most = settings.max_tokens or most
        self.needs_stream = most > _MOST_UNSTREAMED_TOKENS
        self._fixed = present(model=model, max_tokens=most, temperature=settings.temperature)
        self._has_budget = False
        if settings.cache:
            self._fixed["cache_control"] = _CACHED
        if level == "off":
            self._fixed["thinking"] = {"type": "disabled"}
        elif level and version and version >= (4, 6):
            self._fixed["thinking"] = {"type": "adaptive", "display": "summarized"}
            self._fixed["output_config"] = {"effort": "low" if level == "minimal" else level}
        elif level:
            if most <= BUDGETS["minimal"]:
                raise UsageError(f"{model} needs max_tokens above {BUDGETS['minimal']} to think; got {most}")
            budget = max(BUDGETS["minimal"], min(BUDGETS[level], most * 3 // 4))
            self._fixed["thinking"] = {"type": "enabled", "budget_tokens": budget}
            self._has_budget = True

    def path(self, stream: bool) -> str:
        return "/v1/messages"

    def headers(self, key: str | None, variable: str | None) -> dict[str, str]:
        as_key = key and variable != "ANTHROPIC_AUTH_TOKEN"
        return {"anthropic-version": _VERSION} | ({"x-api-key": key} if key and as_key else super().headers(key, None))

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        body = {**self._fixed, "messages": self._messages(prompt["messages"])}
        if system := prompt["system"]:
            # A breakpoint of its own lets conversations share the cached tools and system prompt.
            cached = [{"type": "text", "text": system, "cache_control": _CACHED}]
            body["system"] = cached if self.settings.cache else system
        if tools := prompt["tools"]:
            body["tools"] = [_tool(tool) for tool in tools]
            if choice := self._choice(prompt):
                body["tool_choice"] = choice
        if self._has_budget and not self._can_think(prompt, body.get("tool_choice")):
            del body["thinking"]
        has_mode = self._version >= (4, 5) if self._version else not tools
        if "output" in prompt and has_mode and (schema := narrowed(prompt["output"], "anthropic")):
            output = {"format": {"type": "json_schema", "schema": schema}}
            body["output_config"] = body.get("output_config", {}) | output
        if stream:
            body["stream"] = True
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)

    def _choice(self, prompt: JsonObject) -> JsonObject | None:
        name = self.tool_choice(prompt)
        one_at_a_time = self.settings.parallel_tool_calls is False and name != "none"
        if not name and not one_at_a_time:
            return None
        name = name or "auto"
        choice: JsonObject = {"type": _CHOICES[name]} if name in _CHOICES else {"type": "tool", "name": name}
        return choice | {"disable_parallel_tool_use": True} if one_at_a_time else choice

    def _can_think(self, prompt: JsonObject, choice: JsonObject | None) -> bool:
        """A budget is refused beside a forced call, and in a run of tool calls that began without signed thinking."""
        if choice and choice["type"] in ("any", "tool"):
            return False
        if not follows_results(prompt):
            return True
        first = None
        for message in reversed(prompt["messages"]):
            if message["role"] == "user":
                break
            first = message
        return bool(first and self.unseal(first))

    def _messages(self, messages: list[JsonObject]) -> list[JsonObject]:
        """Roles alternate, so results and whatever the user said next share a message."""
        sent: list[JsonObject] = []
        last_role = None
        for message in messages:
            role, content = message["role"], message["content"]
            if role == "system":  # Middleware can put one among the messages, where Anthropic takes none.
                role = "user"
            elif role != last_role and len(message) == 2 and type(content) is str and content and not content.isspace():
                sent.append(message)
                last_role = role
                continue
            if role == "tool":
                role, blocks = "user", [_result(message)]
            else:
                blocks = self._reply(message) if role == "assistant" else _blocks(content)
            if not blocks:
                continue
            if role != last_role:
                sent.append({"role": role, "content": blocks})
            elif isinstance(earlier := sent[-1]["content"], str):
                sent[-1] = {"role": role, "content": _blocks(earlier) + blocks}
            else:
                earlier += blocks
            last_role = role
        if sent and sent[0]["role"] != "user":
            sent.insert(0, {"role": "user", "content": OPENING})
        return sent

    def _reply(self, message: JsonObject) -> list[JsonObject]:
        blocks = []
        for kind, value, _ in in_order(message, self.unseal(message)):
            if kind == "call":
                blocks.append(
                    {"type": "tool_use", "id": value["id"], "name": value["name"], "input": value["arguments"]}
                )
            else:
                blocks += [value] if kind == "opaque" else _blocks(value["text"])
        return blocks


def _version_of(model: str) -> tuple[int, int] | None:
    """(4, 5) for `claude-sonnet-4-5-20250929`, and `None` for another maker's model."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _tool(tool: JsonObject) -> JsonObject:
    schema = {"type": "object"} | tool["parameters"]
    return present(name=tool["name"], description=tool["description"] or None, input_schema=schema)


def _result(message: JsonObject) -> JsonObject:
    content = message["content"]
    result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
    result["content"] = content if isinstance(content, str) else _blocks(content)
    if message.get("is_error"):
        result.update(is_error=True, content=result["content"] or "The tool failed.")  # An empty error is refused.
    return result


def _blocks(content: Content) -> list[JsonObject]:
    """Blank text is refused, so it is left out."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [_image(part) if "text" not in part else part for part in parts if part.get("text", "image").strip()]


def _image(part: JsonObject) -> JsonObject:
    if "url" in part:
        return {"type": "image", "source": {"type": "url", "url": part["url"]}}
    return {"type": "image", "source": {"type": "base64", "media_type": part["media_type"], "data": part["data"]}}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Message(Struct):
    content: list[JsonObject] | None = None
    stop_reason: str | None = None
    usage: JsonObject | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: JsonObject | None = None
    message: _Message | None = None
    usage: JsonObject | None = None
    error: Any = None


_decode_event = decoder(_Event)
_decode_message = decoder(_Message)


class _Reader(Reader):
    def __init__(self, provider: Provider, draft: Draft) -> None:
        super().__init__(provider, draft)
        self._blocks: dict[int, tuple[JsonObject, list[str]]] = {}
        self._counts: dict[str, int] = {}

    def read_event(self, data: bytes) -> bool:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            block, pieces = self._blocks[event.index]
            if piece := delta.text:
                self.draft.add_text(piece)
            elif piece := delta.thinking:
                self.draft.add_thinking(piece)
            elif piece := delta.partial_json:
                self.held += len(piece)
            else:
                block["signature"] = (block.get("signature") or "") + (delta.signature or "")
                self.held += len(delta.signature or "")
                return bool(delta.signature)
            pieces.append(piece)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
            self.held += len(data)
        elif kind == "message_start" and event.message:
            self._count(event.message.usage)
        elif kind == "message_delta" and delta:
            self._count(event.usage)
            self._stop(delta.stop_reason)
        elif kind == "message_stop":
            self.complete = self.ended = True
        elif event.error:
            raise reported_failure(event.error)
        else:
            return False
        return True

    def read_body(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error:
            raise reported_failure(message.error)
        self._count(message.usage)
        for index, block in enumerate(message.content or ()):
            self._start(index, block)
        self._stop(message.stop_reason)
        self.complete = message.content is not None or message.stop_reason is not None

    def finish(self) -> None:
        layout: list[JsonObject] = []
        for block, pieces in self._blocks.values():
            kind, joined = block["type"], "".join(pieces)
            if kind == "text":
                layout.append({"text": len(joined)})
            elif kind == "tool_use":
                arguments = joined or block.get("input")
                self.draft.calls.append({"id": block.get("id"), "name": block.get("name"), "arguments": arguments})
                layout.append({"call": True})
            elif kind == "thinking" and block.get("signature"):
                layout.append({"opaque": {"type": kind, "thinking": joined, "signature": block["signature"]}})
            elif kind == "redacted_thinking":
                layout.append({"opaque": {"type": kind, "data": block["data"]}})
        if any("opaque" in slot for slot in layout):
            self.draft.native = self.provider.seal(layout)

    def _start(self, index: int, block: JsonObject) -> None:
        text, thinking = block.get("text") or "", block.get("thinking") or ""
        self._blocks[index] = block, [text or thinking]
        if thinking:
            self.draft.add_thinking(thinking)
        self.draft.add_text(text)

    def _stop(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise reported_failure(f"the reply stopped with {reason!r}")
        self.draft.stop = _STOPS.get(reason or "")

    def _count(self, usage: JsonObject | None) -> None:
        """Later counts replace earlier ones. Anthropic's input leaves out the cache, and ours includes it."""
        if not usage:
            return
        counts = self._counts
        counts.update((name, tokens) for name, tokens in usage.items() if type(tokens) is int)
        reads, writes = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        inputs = counts.get("input_tokens", 0) + reads + writes
        self.draft.usage = {"input_tokens": inputs, "output_tokens": counts.get("output_tokens", 0)} | present(
            cache_read_tokens=reads or None, cache_write_tokens=writes or None
        )
