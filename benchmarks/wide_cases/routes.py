"""Turns in the protocols of front ends. Given a size, each returns a model and the messages that a client sends."""

import asyncio
import json

from timing import answer, conversation

import greenroom
from wide_cases.clients import time_requests
from wide_cases.turns import asynchronous, words

ROUTES = {
    "OpenAI": ("/v1/chat/completions", {"model": "a"}, b'"finish_reason":"stop"'),
    "OpenAI stream": ("/v1/chat/completions", {"model": "a", "stream": True}, b'"finish_reason":"stop"'),
    "AG-UI": ("/ag-ui?agent=a", {"threadId": "t", "runId": "r"}, b'"RUN_FINISHED"'),
}
"""By name: the path, the body without its messages, and what a whole answer holds."""

REQUESTS = {
    "earlier messages": (lambda size: (answer, conversation(size + 1)), 1000, 10_000),
    "chunks": (lambda size: (words(size, asynchronous), conversation(1)), 1000, 10_000),
}
"""By title: the case, its usual size and its large one."""


def time_route(case, route, times, size):
    (model, messages), (path, fields, expected) = case(size), route
    body = json.dumps(fields | {"messages": messages}).encode()

    async def main():
        async with greenroom.Runtime() as rt:
            rt.define("a", llm=model)
            return await time_requests(rt, "POST", path, body, times, expected)

    return asyncio.run(main())
