"""OpenAI's Chat Completions, and the servers that copy it."""

from __future__ import annotations

from greenroom.handlers.models.draft import Draft
from greenroom.handlers.providers.failures import failure_in_body
from greenroom.handlers.providers.provider import Provider, Reader
from greenroom.protocol.content import Content, text_of
from greenroom.protocol.data import JsonObject, decode, encode

_STOPS = {"length": "length", "content_filter": "refusal"}


class OpenAIChat(Provider):
    base_url = "https://api.openai.com/v1"
    base_url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, prompt: JsonObject, stream: bool) -> JsonObject:
        messages = [{"role": "system", "content": prompt["system"]}] if prompt.get("system") else []
        images: list[JsonObject] = []
        for message in prompt["messages"]:
            content = message["content"]
            if images and message["role"] != "tool":
                messages.append({"role": "user", "content": _content(images)})
                images = []
            if len(message) == 2 and type(content) is str:
                messages.append(message)
            elif message["role"] == "tool":
                messages.append({"role": "tool", "tool_call_id": message["tool_call_id"], "content": text_of(content)})
                if not isinstance(content, str):  # A tool message holds only text, so its images follow it.
                    images += [part for part in content if part["type"] == "image"]
            elif calls := message.get("tool_calls"):
                messages.append(
                    {"role": "assistant", "content": content or None, "tool_calls": list(map(_call, calls))}
                )
            else:
                messages.append({"role": message["role"], "content": _content(content)})
        if images:
            messages.append({"role": "user", "content": _content(images)})
        body = {"model": self.model, "messages": messages, **self.settings}
        if tools := prompt.get("tools"):
            body["tools"] = [{"type": "function", "function": tool} for tool in tools]
        if stream:
            body.update(stream=True, stream_options={"include_usage": True})
        return body

    def reader(self, draft: Draft) -> Reader:
        return _Reader(draft)


def _call(call: JsonObject) -> JsonObject:
    function = {"name": call["name"], "arguments": encode(call["arguments"]).decode()}
    return {"id": call["id"], "type": "function", "function": function}


def _content(content: Content) -> Content:
    if isinstance(content, str):
        return content
    return [
        part if part["type"] == "text" else {"type": "image_url", "image_url": {"url": _url(part)}} for part in content
    ]


def _url(image: JsonObject) -> str:
    return image.get("url") or f"data:{image['media_type']};base64,{image['data']}"


class _Reader(Reader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._calls: dict[int, JsonObject] = {}

    def read_event(self, data: bytes) -> None:
        if data != b"[DONE]":
            self._read(decode(data), "delta")

    def read_body(self, body: bytes) -> None:
        self._read(decode(body), "message")

    def _read(self, response: JsonObject, field: str) -> None:
        if response.get("error"):
            raise failure_in_body(response)
        draft = self.draft
        if usage := response.get("usage"):
            draft.usage = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        for choice in (response.get("choices") or ())[:1]:
            message = choice.get(field) or {}
            if text := message.get("content"):
                draft.add_text(text)
            if refusal := message.get("refusal"):
                draft.add_text(refusal)
                draft.stop = "refusal"
            for position, fragment in enumerate(message.get("tool_calls") or ()):
                self._read_call(fragment.get("index", position) if field == "delta" else position, fragment)
            if reason := choice.get("finish_reason"):
                self.complete = True
                draft.stop = draft.stop or _STOPS.get(reason)
                draft.calls = [call | {"arguments": "".join(call["arguments"])} for call in self._calls.values()]

    def _read_call(self, index: int, fragment: JsonObject) -> None:
        call = self._calls.setdefault(index, {"id": None, "name": None, "arguments": []})
        function = fragment.get("function") or {}
        call["id"] = call["id"] or fragment.get("id")
        call["name"] = call["name"] or function.get("name")
        call["arguments"].append(function.get("arguments") or "")
