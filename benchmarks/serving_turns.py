"""The server's CPU time for one turn, in each protocol that it speaks, as a Markdown table of milliseconds.

    python benchmarks/serving_turns.py [REGEX]      only the inputs that match

The server is on the runtime's loop, as `greenroom serve` has it. The client is a thread, and is not counted.
"""

import asyncio
import base64
import http.client
import json
import re
import socket
import sys
import time

import uvicorn
from timing import Timer, answer, conversation

import greenroom
from greenroom.server import bearer, create_app

HEADERS = {"authorization": "Bearer t", "content-type": "application/json"}
TEXT = "ok" + "Grüße 世界 🎭" * 55_000
IMAGE = {"type": "image", "media_type": "image/png", "data": base64.b64encode(bytes(5_000_000)).decode()}


async def chunks(prompt):
    for _ in range(10_000):
        yield "ok "


async def paced_chunks(prompt):
    for _ in range(1000):
        yield "ok "
        await asyncio.sleep(0)


async def echo(prompt):
    return prompt["messages"][-1]["content"]


# The model, the messages before the turn, its own message, and how many turns to time.
INPUTS = {
    "a short message": (answer, 0, "Hello", 200),
    "1,000 earlier messages": (answer, 1000, "Hello", 9),
    "10,000 earlier messages": (answer, 10_000, "Hello", 5),
    "a 5 MB image": (answer, 0, [IMAGE], 5),
    "1 MB of non-ASCII, in and out": (echo, 0, TEXT, 5),
    "10,000 chunks at once": (chunks, 0, "Hello", 5),
    "1,000 chunks one by one": (paced_chunks, 0, "Hello", 5),
}


def requests(history, message):
    """Each protocol's path and body. The last three bring the history with them."""
    messages = [*history, {"role": "user", "content": message}]
    return {
        "JSON": ("/api/chat?agent=stored", {"message": message}),
        "JSON, streamed": ("/api/chat?agent=stored", {"message": message, "stream": True}),
        "OpenAI": ("/v1/chat/completions", {"model": "fresh", "messages": messages}),
        "OpenAI, streamed": ("/v1/chat/completions", {"model": "fresh", "messages": messages, "stream": True}),
        "AG-UI": ("/ag-ui?agent=fresh", {"threadId": "t", "runId": "r", "messages": messages}),
    }


def milliseconds(address, path, body, times):
    timer, connection = Timer(lambda: time.process_time() - time.thread_time()), http.client.HTTPConnection(*address)
    sent = json.dumps(body, ensure_ascii=False).encode()
    for _ in range(times):
        with timer:
            connection.request("POST", path, sent, HEADERS)
            received = connection.getresponse().read()
        assert b':"ok' in received and b"error" not in received[-300:].lower(), received[-300:]
    connection.close()
    return timer.cpu * 1000


async def measure(model, length, message, times):
    history = conversation(length)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with greenroom.Runtime() as rt:
            rt.spawn("stored", llm=model, history=history)
            rt.define("fresh", llm=model)
            app = create_app(rt, authorize=bearer("t"))
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                return [
                    await asyncio.to_thread(milliseconds, listener.getsockname(), path, body, times)
                    for path, body in requests(history, message).values()
                ]
            finally:
                server.should_exit = True
                await serving


if __name__ == "__main__":
    protocols = requests([], "")
    print(f"| Input | {' | '.join(protocols)} |\n|---|{'--:|' * len(protocols)}")
    for title, case in INPUTS.items():
        if re.search("".join(sys.argv[1:]), title):
            print(f"| {title} | {' | '.join(f'{each:.2f}' for each in asyncio.run(measure(*case)))} |", flush=True)
