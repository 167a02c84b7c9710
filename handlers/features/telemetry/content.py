"""Prompts, replies and tools' values, in the JSON forms of the conventions. Images are named, and never included."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from greenroom.handlers.tools.result import render
from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}


def finish_reason(reply: Mapping[str, Any]) -> str:
    return _FINISH_REASONS.get(str(reply.get("stop")), "tool_call" if reply.get("tool_calls") else "stop")


def of_prompt(prompt: JsonObject) -> dict[str, str]:
    messages = [{"role": message["role"], "parts": _parts(message)} for message in prompt["messages"]]
    found = {"gen_ai.input.messages": of_value(messages)}
    if prompt.get("system"):
        found["gen_ai.system_instructions"] = of_value(_content_parts(prompt["system"]))
    return found


def of_reply(reply: Mapping[str, Any]) -> dict[str, str]:
    message = {"role": "assistant", "parts": _parts(reply), "finish_reason": finish_reason(reply)}
    return {"gen_ai.output.messages": of_value([message])}


def of_value(value: object) -> str:
    """As a model would see it. One that has no such form is for the tool's path to report, and gives no text here."""
    try:
        return text_of(render(value)[0])
    except UsageError:
        return ""


def _parts(message: Mapping[str, Any]) -> list[JsonObject]:
    if "tool_call_id" in message:
        return [{"type": "tool_call_response", "id": message["tool_call_id"], "response": text_of(message["content"])}]
    parts = [{"type": "reasoning", "content": message["thinking"]}] if message.get("thinking") else []
    calls = [
        {"type": "tool_call", **{name: call.get(name) for name in ("id", "name", "arguments")}}
        for call in message.get("tool_calls") or ()
    ]
    return [*parts, *_content_parts(message.get("content") or []), *calls]


def _content_parts(content: Content) -> list[JsonObject]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}]
    return [{"type": "text", "content": part["text"]} if "text" in part else {"type": part["type"]} for part in content]
