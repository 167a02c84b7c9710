"""Calls to an agent other than a turn. Given a runtime and a size, each returns an agent, a method and its keywords."""

import asyncio
import json
from functools import partial
from urllib.parse import urlencode

from timing import calling, conversation, timed, timed_async

import greenroom
from wide_cases.clients import time_lines, time_requests
from wide_cases.runtimes import RUNTIMES
from wide_cases.turns import new_tool

CALLS = {}
"""By title: the case, its usual size, its large one, and the faces that it is timed through."""

POSTED = {"regenerate"}


def blocking(case, times, size, where="blocking"):
    with RUNTIMES[where]() as rt:
        agent, method, keywords = case(rt, size)
        return timed(partial(getattr(agent, method), **keywords), times)


def on_own_loop(measure, case, times, size):
    async def main():
        async with greenroom.Runtime() as rt:
            return await measure(rt, *await asyncio.to_thread(case, rt, size), times)

    return asyncio.run(main())


async def aio(rt, agent, method, keywords, times):
    return await timed_async(partial(getattr(agent.aio, method), **keywords), times)


async def over_http(rt, agent, method, keywords, times):
    path = f"/api/{method}?agent={agent.name}"
    if method in POSTED:
        return await time_requests(rt, "POST", path, json.dumps(keywords), times)
    query = {name.removesuffix("_id"): value for name, value in keywords.items()}
    return await time_requests(rt, "GET", f"{path}&{urlencode(query)}", None, times)


def command_line(case, times, size):
    with greenroom.Runtime() as rt:
        agent, method, _ = case(rt, size)
        return time_lines(agent, f"/{method}", times)


CALLERS = {
    "blocking": blocking,
    "SQLite": partial(blocking, where="SQLite"),
    "aio": partial(on_own_loop, aio),
    "HTTP": partial(on_own_loop, over_http),
    "command line": command_line,
    "cluster": partial(blocking, where="cluster"),
}


def call(title, usual, large, without=("command line",)):
    def register(case):
        CALLS[title] = case, usual, large, [face for face in CALLERS if face not in without]

    return register


def spoken(rt, turns):
    """An agent that has had these turns, each with a tool call."""
    agent = rt.spawn("a", llm=calling({"tool_calls": [{"name": "look_up"}]}), tools=[new_tool(0)])
    for turn in [agent.send(f"Message {number}.") for number in range(turns)]:
        turn.result()
    return agent


@call("messages, in `history()`", 1000, 10_000)
def history(rt, size):
    return rt.spawn("a", history=conversation(size)), "history", {}


@call("messages, in a page of 50 of `history()`", 1000, 10_000)
def page(rt, size):
    agent = rt.spawn("a", history=conversation(size))
    return agent, "history", {"limit": 50, "before": agent.history()[size // 2]["id"]}


@call("messages, in `search()`", 1000, 10_000)
def search(rt, size):
    messages = [each | {"content": f"word {number} " * 10} for number, each in enumerate(conversation(size))]
    return rt.spawn("a", history=messages), "search", {"query": "word 17"}


@call("turns, before `regenerate()`", 100, 1000, without=())
def regenerate(rt, size):
    return spoken(rt, size), "regenerate", {}


@call("turns, in `record()`", 100, 1000)
def record(rt, size):
    return spoken(rt, size), "record", {}


@call("turns, before `timeline()`", 100, 1000)
def timeline(rt, size):
    return spoken(rt, size), "timeline", {}


@call("turns, in `prompt()`", 100, 1000)
def prompt(rt, size):
    agent = spoken(rt, size)
    return agent, "prompt", {"span_id": agent.timeline()[-1].spans[0].id}


@call("turns, in `branches()`", 100, 1000)
def branches(rt, size):
    return spoken(rt, size), "branches", {}


@call("background tasks, in `tasks()`", 20, 200, without=())
def tasks(rt, size):
    @greenroom.tool(background=True)
    async def wait() -> None:
        await asyncio.Event().wait()

    model = calling({"tool_calls": [{"name": "wait"}] * size})
    agent = rt.spawn("a", llm=model, tools=[wait], limits=greenroom.Limits(tasks=size))
    agent.chat("Go on.")
    assert len(agent.tasks()) == size
    return agent, "tasks", {}
