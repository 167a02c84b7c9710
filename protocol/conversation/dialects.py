"""Messages in OpenAI's chat format, put into Greenroom's own. What is not known is left for the checks to refuse."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError


def translate(given: Any) -> JsonObject:
    """A copy of the message. The SDK's own objects are read too, since programs append them to their lists."""
    if not isinstance(given, Mapping):
        if not hasattr(given, "model_dump"):
            raise UsageError(f"a message is a dict with a role and content; got {type(given).__name__}")
        given = given.model_dump(exclude_none=True)
    message = dict(given)
    if message.get("role") == "developer":
        message["role"] = "system"
    if isinstance(message.get("content"), list | tuple):
        message["content"] = [_part(part) for part in message["content"]]
    if isinstance(message.get("tool_calls"), list | tuple):
        message["tool_calls"] = [_call(call) for call in message["tool_calls"]]
    if message.get("role") == "assistant":
        _read_reply(message)
    if isinstance(message.get("name"), str):
        name = message.pop("name")
        if name and message.get("role") != "tool":  # A result's name only repeats that of its call.
            _sign(message, name)
    return message


def _read_reply(message: JsonObject) -> None:
    if isinstance(message.get("refusal"), str) and message["refusal"] and not message.get("content"):
        message.update(content=message.pop("refusal"), stop="refusal")
    for name in ("reasoning_content", "reasoning"):
        if isinstance(message.get(name), str) and not message.get("thinking"):
            message["thinking"] = message.pop(name)
    notes = message.get("annotations")
    if (
        notes
        and isinstance(notes, list)
        and all(isinstance(note, Mapping) and "url_citation" in note for note in notes)
    ):
        message["citations"] = [note["url_citation"] for note in message.pop("annotations")]


def _sign(message: JsonObject, name: str) -> None:
    """Most providers have no field for a speaker's name, so it goes before the text."""
    match message.get("content"):
        case str(text) if text:
            message["content"] = f"{name}: {text}"
        case None | "":
            message["content"] = f"{name}:"
        case content:
            message["content"] = [f"{name}:", *(content if isinstance(content, list) else [content])]


def _call(call: Any) -> Any:
    match call:
        case {"function": {**function}, **rest} if not rest.keys() & function.keys():
            return {**rest, **function}
        case {"args": arguments, **rest} if "arguments" not in rest:  # LangChain's name for them.
            return {**rest, "arguments": arguments}
    return call


def _part(part: Any) -> Any:
    match part:
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return {"type": "image", **(_inline(url) if url.startswith("data:") else {"url": url})}
        case {"type": "file", "file": {"file_data": str(data), **rest}}:
            source = _inline(data) if data.startswith("data:") else {"data": data}
            return {"type": "document", "name": rest.get("filename"), **source}
        case {"type": "file"}:
            raise UsageError("a file needs its file_data; a file_id names something that only OpenAI has")
    return part


def _inline(url: str) -> JsonObject:
    header, found, data = url.removeprefix("data:").partition(";base64,")
    if not found:
        raise UsageError("a data: URL must be in base64")
    return {"media_type": header.partition(";")[0], "data": data}
