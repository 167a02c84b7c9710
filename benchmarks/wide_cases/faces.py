"""The ways into an agent. Each runs a message a number of times, checks the replies, and returns its timer."""

import asyncio
import http.client
import json
import socket
import time
from functools import partial

from timing import Timer, timed, timed_async

import greenroom
from wide_cases.runtimes import RUNTIMES

TOKEN = "benchmark"


def check(content):
    assert content.startswith("ok"), content[:200]


def blocking(options, message, times, where="blocking"):
    with RUNTIMES[where]() as rt:
        agent = rt.spawn("a", **options)
        return timed(lambda: check(agent.chat(message).content), times)


def stream(options, message, times, where="blocking"):
    with RUNTIMES[where]() as rt:
        agent = rt.spawn("a", **options)
        return timed(lambda: check(list(agent.chat_stream(message))[-2].reply.content), times)


def ref(options, message, times):
    with greenroom.Runtime() as rt:
        actor = rt.spawn("a", **options).ref
        return timed(lambda: check(actor.ask(message).content), times)


def aio(options, message, times):
    async def main():
        async def turn():
            check((await agent.aio.chat(message)).content)

        async with greenroom.Runtime() as rt:
            agent = rt.spawn("a", **options)
            return await timed_async(turn, times)

    return asyncio.run(main())


def over_http(options, message, times, *, streamed=False):
    """The server is on the runtime's loop, as `greenroom serve` has it. The client's thread is not counted."""
    import uvicorn

    from greenroom.server import bearer, create_app

    body = json.dumps({"message": message, "stream": streamed}, ensure_ascii=False).encode()
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}

    def client(address):
        timer, connection = (
            Timer(lambda: time.process_time() - time.thread_time()),
            http.client.HTTPConnection(*address),
        )
        for _ in range(times):
            with timer:
                connection.request("POST", "/api/chat?agent=a", body, headers)
                answer = connection.getresponse().read()
            assert b'"content":"ok' in answer, answer[-300:]
        connection.close()
        return timer

    async def main(listener):
        async with greenroom.Runtime() as rt:
            rt.spawn("a", **options)
            app = create_app(rt, authorize=bearer(TOKEN))
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                return await asyncio.to_thread(client, listener.getsockname())
            finally:
                server.should_exit = True
                await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return asyncio.run(main(listener))


FACES = {
    "blocking": blocking,
    "SQLite": partial(blocking, where="SQLite"),
    "aio": aio,
    "ref": ref,
    "stream": stream,
    "HTTP": over_http,
    "HTTP stream": partial(over_http, streamed=True),
    "cluster": partial(blocking, where="cluster"),
    "cluster stream": partial(stream, where="cluster"),
}
