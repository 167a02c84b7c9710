"""A fake OpenAI chat-completions server on 127.0.0.1. Prints its port, exits after a lifetime.

Usage: fake_server.py [LIFETIME_SECONDS].
"""

import asyncio
import json
import sys

from script import CHUNK, TOOL_ARGS_JSON, parse, reply, wants_tool

USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def frame(data):
    """One SSE event in one HTTP chunk, as real providers send them."""
    event = b"data: " + data + b"\n\n"
    return b"%x\r\n%s\r\n" % (len(event), event)


def delta_frame(model, delta, finish=None, **extra):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    body = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return frame(json.dumps({**body, "choices": [choice], **extra}).encode())


def next_message(script, seen):
    if wants_tool(script, seen):
        function = {"name": "add", "arguments": TOOL_ARGS_JSON}
        call = {"index": 0, "id": f"call_{seen}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    return {"role": "assistant", "content": CHUNK * script.chunks or reply(seen)}, "stop"


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.buffer = b""

    def data_received(self, data):
        self.buffer += data
        head, found, rest = self.buffer.partition(b"\r\n\r\n")
        if not found:
            return
        _, has_length, tail = head.lower().partition(b"\r\ncontent-length:")
        length = int(tail.split(b"\r\n")[0]) if has_length else 0
        if len(rest) < length:
            return
        self.buffer = rest[length:]
        self.complete(json.loads(rest[:length]))

    def send_json(self, value):
        body = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self.transport.write(head % len(body) + body)

    def complete(self, request):
        model = request["model"]
        script = parse(model)
        message, finish = next_message(script, len(request["messages"]))
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            body = {"id": "c1", "object": "chat.completion", "created": 1, "model": model}
            self.send_json({**body, "choices": [choice], "usage": USAGE})
            return
        end = delta_frame(model, {}, finish, usage=USAGE) + frame(b"[DONE]") + b"0\r\n\r\n"
        if finish == "tool_calls" or not script.chunks:
            self.transport.write(SSE_HEAD + delta_frame(model, message) + end)
            return
        start = SSE_HEAD + delta_frame(model, {"role": "assistant", "content": ""})
        chunk = delta_frame(model, {"content": CHUNK})
        if not script.delay_ms:
            self.transport.write(start + chunk * script.chunks + end)
            return
        self.transport.write(start)
        loop = asyncio.get_running_loop()
        began, gap = loop.time(), script.delay_ms / 1000

        def tick(n):
            if self.transport.is_closing():
                return
            self.transport.write(chunk + end if n == script.chunks else chunk)
            if n < script.chunks:
                loop.call_at(began + (n + 1) * gap, tick, n + 1)

        loop.call_at(began + gap, tick, 1)


async def main(lifetime):
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(lifetime)


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]) if len(sys.argv) > 1 else 600))
