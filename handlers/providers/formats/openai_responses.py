"""OpenAI's Responses, used without server-side state: reasoning comes back encrypted, and is sent again."""

from __future__ import annotations

from collections import Counter
from typing import Any

from msgspec import Struct

from greenroom.handlers.models.draft import ITEM_SIZE, Draft
from greenroom.handlers.providers.failures import reported_failure
from greenroom.handlers.providers.formats.openai import OpenAI, cite, openai_usage
from greenroom.handlers.providers.formats.parts import file_name, in_order, media_url, part_text, present, taken
from greenroom.handlers.providers.framing import decoder
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.handlers.providers.settings import Settings
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import ModelError

_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(OpenAI):
    format_name = "OpenAIResponses"

    def __init__(self, model: str, settings: Settings, host: str) -> None:
        super().__init__(model, settings, host)
        self._fixed = present(model=model, store=False, temperature=self.temperature, max_output_tokens=self.max_tokens)
        if self.profile.levels:
            self._fixed["include"] = ["reasoning.encrypted_content"]
        if self.effort:
            self._fixed["reasoning"] = present(effort=self.effort, summary=None if self.effort == "none" else "auto")

    def path(self, stream: bool) -> str:
        return "/responses"

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        items: list[JsonObject] = []
        for message in prompt["messages"]:
            content = message["content"]
            if len(message) == 2 and type(content) is str:
                items.append(message)
            elif message["role"] == "assistant":
                items += self._items(message)
            elif message["role"] == "tool":
                call_id = message["tool_call_id"]
                items.append({"type": "function_call_output", "call_id": call_id, "output": _content(content)})
            else:
                items.append({"role": message["role"], "content": _content(content)})
        body = {**self._fixed, "input": items}
        if prompt["system"]:
            body["instructions"] = prompt["system"]
        if tools := prompt["tools"]:
            body["tools"] = [{"type": "function", "strict": False, **tool} for tool in tools]
            choice: object = self.tool_choice(prompt)
            if choice not in (None, "auto", "none", "required"):
                choice = {"type": "function", "name": choice}
            body.update(present(tool_choice=choice, parallel_tool_calls=self.settings.parallel_tool_calls))
        for tool in prompt.get("hosted_tools", ()):
            body["tools"] = [*body.get("tools", ()), tool := dict(tool)]
            body |= taken(tool, "max_tool_calls")
        if output := self.output_format(prompt):
            body["text"] = {"format": {"type": "json_schema", **output}}
        if stream:
            body["stream"] = True
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(self, draft)

    def web_search(self, options: JsonObject) -> JsonObject:
        """`body` moves `max_tool_calls` up, since it is a field of the request."""
        tool = present(type="web_search", filters=taken(options, "allowed_domains") or None)
        return tool | taken(options, location="user_location", max_uses="max_tool_calls")

    def _items(self, message: JsonObject) -> list[JsonObject]:
        items = []
        for kind, value, fields in in_order(message, self.unseal(message)):
            if kind == "opaque":
                items.append(value)
            elif kind == "call":
                call = {"call_id": value["id"], "name": value["name"], "arguments": encode(value["arguments"]).decode()}
                items.append({"type": "function_call", **call, **fields})
            elif "id" in fields:
                content = [{"type": "output_text", "annotations": [], **value}]
                items.append(
                    {"type": "message", "role": "assistant", "status": "completed", "content": content} | fields
                )
            elif value["text"]:
                items.append({"role": "assistant", "content": value["text"], **fields})
        while items and items[-1].get("type") == "reasoning":  # It is refused without the item that it led to.
            items.pop()
        return items


def _content(content: Content) -> Content:
    if isinstance(content, str):
        return content
    return [_part(part) for part in content]


def _part(part: JsonObject) -> JsonObject:
    if "text" in part:
        return {"type": "input_text", "text": part_text(part)}
    if part["type"] == "image":
        return {"type": "input_image", "image_url": media_url(part), "detail": "auto"}
    if "url" in part:
        return {"type": "input_file", "file_url": part["url"]}
    return {"type": "input_file", "filename": file_name(part), "file_data": media_url(part)}


def _without_nulls(item: JsonObject) -> JsonObject:
    return {name: value for name, value in item.items() if value is not None}


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: JsonObject | None = None


class _Response(Struct):
    status: str | None = None
    output: list[JsonObject] | None = None
    usage: _Usage | None = None
    incomplete_details: JsonObject | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: Any = None
    item: JsonObject | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_decode_event = decoder(_Event)
_decode_response = decoder(_Response)


class _Reader(Reader):
    def __init__(self, provider: Provider, draft: Draft) -> None:
        super().__init__(provider, draft)
        self._items: list[JsonObject] = []
        self._streamed_text = self._streamed_thinking = False
        self._calls: dict[Any, tuple[int, str]] = {}
        """The place and the name of each call that has begun, by its item's id."""
        self._counted = 0
        """How much of the item that is arriving has been counted towards the reply's size."""

    def read_event(self, data: bytes) -> bool:
        event = _decode_event(data)
        kind = event.type
        if kind == "response.output_text.delta":
            self._streamed_text = True
            if delta := event.delta:
                self.draft.add_text(delta)
                self._counted += len(delta)
            return bool(delta)
        if kind in _THINKING:
            self._streamed_thinking = True
            self.draft.add_thinking(event.delta or "")
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
            self.held += max(len(data) - self._counted, ITEM_SIZE)
            self._counted = 0
        elif kind == "response.output_item.added" and event.item and event.item.get("type") == "function_call":
            self._calls[event.item.get("id")] = len(self._calls), event.item.get("name") or ""
            self.held += len(data)
        elif isinstance(event.delta, str):  # Its item will repeat it, if the item ever ends.
            if kind == "response.function_call_arguments.delta" and event.item_id in self._calls:
                self.draft.show_arguments(*self._calls[event.item_id], event.delta)
            self.held += len(event.delta)
            self._counted += len(event.delta)
        elif kind in _ENDS and event.response:
            self._read_response(event.response)
        elif kind == "error" or event.error:
            raise reported_failure(event.error or {"code": event.code, "message": event.message})
        return kind.startswith("response.") and kind not in ("response.in_progress", "response.queued")

    def read_body(self, body: bytes) -> None:
        self._read_response(_decode_response(body))

    def _read_response(self, response: _Response) -> None:
        if usage := response.usage:
            self.draft.usage = openai_usage(usage.input_tokens, usage.output_tokens, usage.input_tokens_details)
        if response.error or response.status in ("failed", "cancelled"):
            raise reported_failure(response.error or f"the response was {response.status}")
        if response.status == "incomplete":
            filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
            self.draft.stop = "refusal" if filtered else "length"
        self._items = self._items if len(self._items) >= len(response.output or ()) else response.output or []
        self.ended = True
        self.complete = response.status not in ("queued", "in_progress")

    def finish(self) -> None:
        draft = self.draft
        layout: list[JsonObject] = []
        reasoned = False
        call_ids = Counter(item.get("call_id") for item in self._items)
        for item in self._items:
            kind = item.get("type")
            # An item that follows reasoning is matched to it by its id.
            fields = present(id=item.get("id") if reasoned else None, phase=item.get("phase"))
            parts = item.get("content") or []
            if kind == "reasoning":
                if not self._streamed_thinking:
                    draft.add_thinking("".join(part["text"] for part in item.get("summary") or parts))
                if item.get("encrypted_content") or parts:  # Otherwise it could only be found in the server's store.
                    reasoned = True
                    layout.append({"opaque": _without_nulls(item)})
            elif kind == "function_call":
                draft.calls.append({"id": item.get("call_id"), "name": item["name"], "arguments": item["arguments"]})
                layout.append({"call": True, "fields": fields})
            elif kind == "message":
                text = "".join(part.get("text") or "" for part in parts)
                self.refusal += "".join(part.get("refusal") or "" for part in parts)
                if not self._streamed_text:
                    draft.add_text(text)
                cite(draft, [annotation for part in parts for annotation in part.get("annotations") or ()])
                layout.append({"text": len(text), "fields": fields})
            elif kind == "mcp_approval_request" or (item.get("call_id") and call_ids[item["call_id"]] == 1):
                raise ModelError(f"the model made a {kind}, which its provider leaves to the application to answer")
            else:  # A hosted tool's work.
                layout.append({"opaque": _without_nulls(item)})
        actions = [item.get("action") or {} for item in self._items if item.get("type") == "web_search_call"]
        if searches := sum(action.get("type", "search") == "search" for action in actions):
            draft.usage["web_searches"] = searches
        if self.refusal:
            draft.stop = "refusal"
        if any("opaque" in slot or slot["fields"] for slot in layout):
            draft.native = self.provider.seal(layout)
