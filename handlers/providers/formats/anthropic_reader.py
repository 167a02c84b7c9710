"""Reading a reply in Anthropic's format."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from greenroom.handlers.models.draft import ITEM_SIZE, Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.parts import present
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.protocol.data import JsonObject, decode

_STOPS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "ephemeral_1h_input_tokens",
    "web_search_requests",
)
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: JsonObject | None = None
    stop_reason: str | None = None
    container: JsonObject | None = None


class _Message(Struct):
    content: list[JsonObject] | None = None
    stop_reason: str | None = None
    container: JsonObject | None = None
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


@dataclass(slots=True)
class _Block:
    start: JsonObject
    pieces: list[str]
    signature: list[str] = field(default_factory=list)
    citations: list[JsonObject] = field(default_factory=list)
    call: int | None = None
    """Its place among the calls of the application's own tools, if it is one."""


class AnthropicReader(Reader):
    def __init__(self, provider: Provider, draft: Draft, to_blocks: Callable[[JsonObject], list[JsonObject]]) -> None:
        """`to_blocks` gives an assistant's message as it is sent."""
        super().__init__(provider, draft)
        self._to_blocks = to_blocks
        self._blocks: dict[int, _Block] = {}
        self._layout: list[JsonObject] = []
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._container: str | None = None
        self._calls = 0

    def read_event(self, data: bytes) -> bool:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            block = self._blocks[event.index]
            if piece := delta.text:
                self.draft.add_text(piece)
            elif piece := delta.thinking:
                self.draft.add_thinking(piece)
            elif piece := delta.partial_json:
                self.held += len(piece)
                if block.call is not None:
                    self.draft.show_arguments(block.call, block.start.get("name") or "", piece)
            elif delta.signature or delta.citation:
                block.signature.append(delta.signature or "")
                block.citations += [delta.citation] if delta.citation else []
                self.held += len(data)
                return True
            else:
                return False
            block.pieces.append(piece)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
            self.held += len(data) + ITEM_SIZE
        elif kind == "message_start" and event.message:
            self._count(event.message.usage)
        elif kind == "message_delta" and delta:
            self._count(event.usage)
            self._stop(delta.stop_reason, delta.container)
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
        self._stop(message.stop_reason, message.container)
        self.complete = message.content is not None or message.stop_reason is not None
        self.held += len(body) if self.paused else 0

    def continuation(self, body: JsonObject) -> JsonObject:
        """The reply so far goes back as the last message."""
        self._end_blocks()
        self._counts = dict.fromkeys(_COUNTS, 0)
        blocks = self._to_blocks({"content": self.draft.content, "native": self.provider.seal(self._layout) or {}})
        messages = [*body["messages"], {"role": "assistant", "content": blocks}] if blocks else body["messages"]
        return body | present(messages=messages, container=self._container)

    def finish(self) -> None:
        self._end_blocks()
        layout = self._layout
        if not self.draft.calls or self.draft.stop:
            # A hosted call that was cut off from its result would be refused in every later request.
            answered = {slot["opaque"].get("tool_use_id") for slot in layout if "opaque" in slot}
            layout = [slot for slot in layout if not _is_hosted_call(slot) or slot["opaque"].get("id") in answered]
        if any("opaque" in slot or "fields" in slot for slot in layout):
            self.draft.native = self.provider.seal(layout)

    def _end_blocks(self) -> None:
        self._layout += filter(None, map(self._slot, self._blocks.values()))
        self._blocks = {}

    def _slot(self, block: _Block) -> JsonObject | None:
        start, joined = block.start, "".join(block.pieces)
        kind = start["type"]
        if kind == "text":
            for source in block.citations:
                self.draft.cite(source.get("url"), source.get("title") or _document_title(source))
            # A document's citation holds its position in the prompt, which a compaction would make wrong.
            from_the_web = [source for source in block.citations if "encrypted_index" in source]
            return present(text=len(joined), fields={"citations": from_the_web} if from_the_web else None)
        if kind == "tool_use":
            arguments = joined or start.get("input")
            self.draft.calls.append({"id": start.get("id"), "name": start.get("name"), "arguments": arguments})
            return {"call": True}
        if kind == "thinking":
            signature = "".join(block.signature)
            return {"opaque": {"type": kind, "thinking": joined, "signature": signature}} if signature else None
        with suppress(ValueError):  # Only a hosted call has pieces, and one that was cut short is dropped later.
            start = start | {"input": decode(joined)}
        return {"opaque": start}

    def _start(self, index: int, block: JsonObject) -> None:
        text, thinking = block.get("text") or "", block.get("thinking") or ""
        signature, citations = block.get("signature") or "", block.get("citations") or ()
        self._blocks[index] = _Block(block, [text or thinking], [signature], list(citations))
        if block.get("type") == "tool_use":
            self._blocks[index].call, self._calls = self._calls, self._calls + 1
        if thinking:
            self.draft.add_thinking(thinking)
        self.draft.add_text(text)

    def _stop(self, reason: str | None, container: JsonObject | None) -> None:
        if reason == "schema_enforcement_failed":
            raise reported_failure(f"the reply stopped with {reason!r}")
        self.draft.stop = _STOPS.get(reason or "")
        self.paused = reason == "pause_turn"
        self._container = container.get("id") if container else self._container

    def _count(self, usage: JsonObject | None) -> None:
        """Later counts replace earlier ones. Anthropic's input leaves out the cache, and ours includes it."""
        if not usage:
            return
        usage = usage | (usage.get("cache_creation") or {}) | (usage.get("server_tool_use") or {})
        self._counts.update((name, usage[name]) for name in _COUNTS if type(usage.get(name)) is int)
        inputs, outputs, reads, writes, hour, searches = self._counts.values()
        self.draft.usage = {"input_tokens": inputs + reads + writes, "output_tokens": outputs} | present(
            cache_read_tokens=reads or None,
            cache_write_tokens=writes or None,
            cache_write_1h_tokens=hour or None,
            web_searches=searches or None,
        )


def _is_hosted_call(slot: JsonObject) -> bool:
    return "opaque" in slot and slot["opaque"]["type"] in _HOSTED_CALLS


def _document_title(citation: JsonObject) -> str | None:
    index = citation.get("document_index")
    return citation.get("document_title") or (f"Document {index + 1}" if isinstance(index, int) else None)
