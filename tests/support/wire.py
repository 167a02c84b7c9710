"""Replies in each provider's wire format, and two ways to serve them: a mock transport and a loopback server."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import greenroom

MODELS = {
    "openai": "openai-chat:gpt-5.4",
    "openai-responses": "openai-responses:gpt-5.4",
    "anthropic": "anthropic:claude-haiku-4-5",
    "gemini": "gemini:gemini-3.8-flash",
    "ollama": "ollama:qwen3",
}
FORMATS = list(MODELS)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def signature(form):
    """Valid base64, as Gemini's types require, and different for each format."""
    return f"SIGNED{FORMATS.index(form)}A"


def reply(form, stream, texts=(), thinking="", calls=()):
    """The events of a reply, as bytes. It used 100 input tokens, 40 of them cached, and 20 output tokens."""
    calls = [(f"id_{form}_{index}", name, arguments) for index, (name, arguments) in enumerate(calls)]
    events, whole = _BUILDERS[form](list(texts), thinking, calls, signature(form))
    if not stream:
        return [json.dumps(whole, ensure_ascii=False).encode()]
    return [frame(form, event) for event in events]


def frame(form, event):
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    if form == "ollama":
        return f"{data}\n".encode()
    if form == "gemini":
        return f"data: {data}\r\n\r\n".encode()
    name = "" if form == "openai" else f"event: {event['type']}\n"
    return f"{name}data: {data}\n\n".encode()


def _chat(texts, thinking, calls, signed):
    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    usage = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 40}}
    reason = "tool_calls" if calls else "stop"
    detail = {"type": "reasoning.text", "index": 0}
    message = {"role": "assistant", "content": "".join(texts), "tool_calls": []}
    events = [chunk({"role": "assistant", "content": ""})]
    if thinking:
        message |= {"reasoning": thinking, "reasoning_details": [detail | {"text": thinking, "signature": signed}]}
        events.append(chunk({"reasoning": thinking, "reasoning_details": [detail | {"text": thinking}]}))
        events.append(chunk({"reasoning_details": [detail | {"signature": signed}]}))
    events += [chunk({"content": text}) for text in texts]
    for index, (call_id, name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        message["tool_calls"].append({"id": call_id, "function": {"name": name, "arguments": text}})
        events.append(chunk({"tool_calls": [{"index": index, "id": call_id, "function": {"name": name}}]}))
        events += [
            chunk({"tool_calls": [{"index": index, "function": {"arguments": s}}]}) for s in (text[:3], text[3:])
        ]
    events += [chunk({}, reason), {"choices": [], "usage": usage}, "[DONE]"]
    return events, {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def _responses(texts, thinking, calls, signed):
    items, events = [], [{"type": "response.created", "response": {"status": "in_progress"}}]

    def add(item, kind=None, deltas=()):
        place = {"item_id": item["id"], "output_index": len(items), "content_index": 0}
        events.extend({"type": f"response.{kind}.delta", **place, "delta": delta} for delta in deltas)
        events.append({"type": "response.output_item.done", "item": item})
        items.append(item)

    if thinking:
        summary = [{"type": "summary_text", "text": thinking}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": signed}
        add(item, "reasoning_summary_text", [thinking])
    if texts:
        content = [{"type": "output_text", "text": "".join(texts), "annotations": []}]
        add({"type": "message", "id": "msg_1", "role": "assistant", "content": content}, "output_text", texts)
    for call_id, name, arguments in calls:
        call = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
        item, text = {"type": "function_call", "id": f"fc_{call_id}", **call}, call["arguments"]
        events.append({"type": "response.output_item.added", "item": item | {"arguments": ""}})
        add(item, "function_call_arguments", [text[:3], text[3:]])
    usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 40}}
    whole = {"status": "completed", "output": items, "usage": usage}
    return [*events, {"type": "response.completed", "response": whole}], whole


def _anthropic(texts, thinking, calls, signed):
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1}
    blocks, events = [], [{"type": "message_start", "message": {"content": [], "usage": usage}}]

    def add(block, blank, deltas):
        index = len(blocks)
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
        blocks.append(block)

    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": thinking}, {"type": "signature_delta", "signature": signed}]
        add({"type": "thinking", "thinking": thinking, "signature": signed}, {"thinking": "", "signature": ""}, deltas)
    if texts:
        add({"type": "text", "text": "".join(texts)}, {"text": ""}, [{"type": "text_delta", "text": t} for t in texts])
    for call_id, name, arguments in calls:
        text = json.dumps(arguments)
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in (text[:3], text[3:])]
        add({"type": "tool_use", "id": call_id, "name": name, "input": arguments}, {"input": {}}, deltas)
    reason = "tool_use" if calls else "end_turn"
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}})
    whole = {"content": blocks, "stop_reason": reason, "usage": usage | {"output_tokens": 20}}
    return [*events, {"type": "message_stop"}], whole


def _gemini(texts, thinking, calls, signed):
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 15,
        "thoughtsTokenCount": 5,
    }

    def response(parts, **rest):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **rest}], "usageMetadata": usage}

    parts = [{"text": thinking, "thought": True}] if thinking else []
    parts += [{"text": text} for text in texts]
    called = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls] or [{"text": ""}]
    if thinking:
        called[0]["thoughtSignature"] = signed
    events = [*(response([part]) for part in parts), response(called, finishReason="STOP")]
    return events, response(parts + called, finishReason="STOP")


def _ollama(texts, thinking, calls, signed):
    def response(done=False, **message):
        end = {"done_reason": "stop", "prompt_eval_count": 100, "eval_count": 20} if done else {}
        return {"model": "m", "message": {"role": "assistant", "content": "", **message}, "done": done, **end}

    called = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in calls]
    events = [response(thinking=thinking), *(response(content=text) for text in texts), response(tool_calls=called)]
    return [*events, response(True)], response(True, content="".join(texts), thinking=thinking, tool_calls=called)


_BUILDERS = dict(zip(FORMATS, (_chat, _responses, _anthropic, _gemini, _ollama), strict=True))


def claude_says(stream, blocks, reason="end_turn"):
    """A reply of these content blocks, which used 10 input tokens."""
    usage = {"input_tokens": 10, "output_tokens": 1}
    if not stream:
        return [json.dumps({"content": blocks, "stop_reason": reason, "usage": usage}).encode()]
    events = [{"type": "message_start", "message": {"usage": usage}}]
    for index, block in enumerate(blocks):
        start = {name: value for name, value in block.items() if name not in ("text", "input", "citations")}
        deltas = [{"citation": citation} for citation in block.get("citations", ())]
        deltas += [{"text": block["text"]}] if "text" in block else []
        deltas += [{"partial_json": json.dumps(block["input"])}] if "input" in block else []
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}]
    return [frame("anthropic", event) for event in events]


def check_types(form, body):
    """Check a streamed request against the types of the vendor's SDK."""
    import pydantic

    if form == "gemini":
        from google.genai import types

        for content in [*body["contents"], body["systemInstruction"]]:
            types.Content.model_validate_json(json.dumps(content))
        rest = {name: body[name] for name in body.keys() - {"contents", "systemInstruction", "generationConfig"}}
        types.GenerateContentConfig.model_validate(rest | body.get("generationConfig", {}))
        return
    if form == "ollama":
        from ollama._types import ChatRequest

        images = [{"images": [{"value": data} for data in m.get("images", ())]} for m in body["messages"]]
        ChatRequest.model_validate(body | {"messages": [m | i for m, i in zip(body["messages"], images, strict=True)]})
        return
    if form == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif form == "openai":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    if form not in _adapters:
        _adapters[form] = pydantic.TypeAdapter(Params)
    kept = drained(_adapters[form].validate_python(body))
    assert kept.keys() == body.keys()


_adapters = {}


def drained(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: drained(item) for name, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


def is_streamed(url, body):
    return bool(body.get("stream")) or "alt=sse" in str(url)


class Mock:
    """A model on `httpx.MockTransport`. An answer is the keywords of `reply`, a list of bytes, or a response."""

    def __init__(self, form, *answers, name=None, **settings):
        self.form, self.answers, self.requests = form, list(answers), []
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        self.model = greenroom.model(name or MODELS[form], **{"client": client, "max_retries": 0, **settings})

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]

    def _answer(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if self.answers else {"texts": ["ok"]}
        if isinstance(answer, httpx.Response):
            return answer
        if isinstance(answer, dict):
            form = "openai-responses" if request.url.path.endswith("/responses") else self.form
            answer = reply(form, is_streamed(request.url, json.loads(request.content)), **answer)
        return httpx.Response(200, content=one_by_one(answer))


async def one_by_one(pieces):
    for piece in pieces:
        yield piece


@contextmanager
def serving(answer, tls=None):
    """A server's URL. `answer(handler)` yields the pieces of a 200's body; `handler.body` is the request's JSON."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            try:
                for piece in answer(self):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                self.wfile.write(b"0\r\n\r\n")
            except OSError:
                self.close_connection = True

        def handle(self):
            with suppress(OSError):
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def mode_of(form, body):
    """The schema that a request gave to the provider's own mode."""
    path = {
        "openai": ["response_format", "json_schema", "schema"],
        "openai-responses": ["text", "format", "schema"],
        "anthropic": ["output_config", "format", "schema"],
        "gemini": ["generationConfig", "responseJsonSchema"],
        "ollama": ["format"],
    }[form]
    for name in path:
        body = (body or {}).get(name)
    return body
