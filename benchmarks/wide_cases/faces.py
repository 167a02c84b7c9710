"""The ways into an agent. Each runs a message a number of times, checks the replies, and returns its timer."""

import asyncio
import json
from functools import partial

from timing import timed, timed_async

import greenroom
from wide_cases.clients import time_lines, time_requests
from wide_cases.runtimes import RUNTIMES


def check(reply):
    assert reply.output or reply.content.startswith("ok"), reply.content[:200]


def blocking(options, message, times, where="blocking"):
    with RUNTIMES[where]() as rt:
        agent = rt.spawn("a", **options)
        return timed(lambda: check(agent.chat(message)), times)


def stream(options, message, times, where="blocking"):
    with RUNTIMES[where]() as rt:
        agent = rt.spawn("a", **options)
        return timed(lambda: check(list(agent.chat_stream(message))[-2].reply), times)


def ref(options, message, times):
    with greenroom.Runtime() as rt:
        actor = rt.spawn("a", **options).ref
        return timed(lambda: check(actor.ask(message)), times)


def aio(options, message, times):
    async def main():
        async def turn():
            check(await agent.aio.chat(message))

        async with greenroom.Runtime() as rt:
            agent = rt.spawn("a", **options)
            return await timed_async(turn, times)

    return asyncio.run(main())


def over_http(options, message, times, *, streamed=False):
    body = json.dumps({"message": message, "stream": streamed}, ensure_ascii=False).encode()

    async def main():
        async with greenroom.Runtime() as rt:
            rt.spawn("a", **options)
            return await time_requests(rt, "POST", "/api/chat?agent=a", body, times, b'"status":"done"')

    return asyncio.run(main())


def command_line(options, message, times):
    with greenroom.Runtime() as rt:
        return time_lines(rt.spawn("a", **options), message, times)


def run(options, message, times):
    """A kind has no history of its own, so each run brings it."""
    history = options.pop("history", None)
    with greenroom.Runtime() as rt:
        kind = rt.define("a", **options)
        return timed(lambda: check(kind.run(message, history=history)), times)


FACES = {
    "blocking": blocking,
    "SQLite": partial(blocking, where="SQLite"),
    "aio": aio,
    "ref": ref,
    "stream": stream,
    "run": run,
    "HTTP": over_http,
    "HTTP stream": partial(over_http, streamed=True),
    "command line": command_line,
    "cluster": partial(blocking, where="cluster"),
    "cluster stream": partial(stream, where="cluster"),
}
