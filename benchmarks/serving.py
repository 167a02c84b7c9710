"""10,000 stored conversations, 500 streaming at once, and a stalled client, against `greenroom serve` on loopback.

This process is both the model server and the clients. Each chunk holds the time at which the model sent it.
"""

import asyncio
import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

import greenroom

STORED, STREAMS, CHUNKS, PAUSE = 10_000, 500, 40, 0.2
TARGET = """import greenroom
rt = greenroom.Runtime("store.db")
rt.define("chat", llm=greenroom.model("openai:fake", base_url="http://127.0.0.1:{port}/v1", api_key="none"))
"""
everyone = asyncio.Barrier(STREAMS)


async def model(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await asyncio.sleep(await everyone.wait() / STREAMS * PAUSE)
    for number in range(CHUNKS):
        delta = {"content": f"{number} {time.monotonic()} "}
        choice = {"index": 0, "delta": delta, "finish_reason": "stop" if number == CHUNKS - 1 else None}
        await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        await asyncio.sleep(PAUSE)
    await response.write(b"data: [DONE]\n\n")
    return response


async def listen(session, key, delays):
    events, numbers = [], []
    async with session.post(f"/api/chat?agent=chat/{key}", json={"message": "go", "stream": True}) as response:
        async for line in response.content:
            if line.startswith(b"data: "):
                events.append(event := json.loads(line[6:]))
                if event["type"] == "chunk":
                    number, sent = event["delta"].split()
                    delays.append(time.monotonic() - float(sent))
                    numbers.append(int(number))
    assert numbers == list(range(CHUNKS)), events[-3:]
    assert [event["seq"] - events[0]["seq"] for event in events] == list(range(CHUNKS + 3))


async def main(folder):
    async with greenroom.Runtime(folder / "store.db") as rt:
        kind = rt.define("chat")
        for start in range(0, STORED, 500):
            await asyncio.gather(*(kind(str(key)).aio.chat("hello") for key in range(start, start + 500)))
    runner = web.ServerRunner(web.Server(model))
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=1024).start()
    (folder / "target.py").write_text(TARGET.format(port=listener.getsockname()[1]))
    command = [sys.executable, "-m", "greenroom", "serve", "target:rt", "--port", "0", "--drain", "0"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    server = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=environment | {"GREENROOM_TOKEN": "t"}, stdout=asyncio.subprocess.PIPE
    )
    try:
        url = (await server.stdout.readline()).split()[-1].decode()
        process, delays, peak = psutil.Process(server.pid), [], 0
        settings = {"headers": {"authorization": "Bearer t"}, "connector": aiohttp.TCPConnector(limit=0)}
        async with asyncio.timeout(120), aiohttp.ClientSession(url, **settings) as session:
            stalled = await session.get("/api/events")  # It is sent every event, and never read.
            before = sum(process.cpu_times()[:2])
            streams = asyncio.gather(*(listen(session, key, delays) for key in range(STREAMS)))
            while not streams.done():
                peak = max(peak, process.memory_info().rss)
                await asyncio.wait([streams], timeout=0.1)
            await streams
            stalled.close()
        delays.sort()
        p50, p99 = (delays[int(len(delays) * share)] * 1000 for share in (0.5, 0.99))
        print(f"{len(delays)} chunks, none lost or repeated; peak {peak / 2**20:.0f} MB")
        print(f"delay p50 {p50:.1f} ms, p99 {p99:.1f} ms; server CPU {sum(process.cpu_times()[:2]) - before:.1f} s")
    finally:
        server.terminate()
        await server.wait()
        await runner.cleanup()


with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(Path(temporary)))
