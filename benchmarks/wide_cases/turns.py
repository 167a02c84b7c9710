"""Turns that grow in one way each. Given a size and a style of callable, each yields options and a message."""

import base64
import random
from contextlib import contextmanager
from functools import wraps

import pykka
from timing import conversation

import greenroom

TURNS = {}
"""By title: the case, its usual size and its large one."""


def turn(title, usual, large):
    def register(case):
        TURNS[title] = contextmanager(case), usual, large

    return register


def plain(function):
    return function


def asynchronous(function):
    @wraps(function)
    async def twin(*args, **kwargs):
        return function(*args, **kwargs)

    return twin


STYLES = {"plain": plain, "async": asynchronous}


def ok(prompt):
    return "ok"


def one_round(calls):
    def model(prompt):
        last = prompt["messages"][-1]
        assert not last.get("is_error"), last
        return "ok" if last["role"] == "tool" else {"tool_calls": calls}

    return model


def new_tool(number):
    def look_up(city: str = "Oslo", days: int = 1) -> int:
        """Look up the weather.

        Args:
            city: Where.
            days: How far ahead.
        """
        return number

    return look_up


def words(count, style):
    def model(prompt):
        yield from ["ok "] * count

    async def async_model(prompt):
        for _ in range(count):
            yield "ok "

    return model if style is plain else async_model


class Listener(pykka.ThreadingActor):
    use_daemon_thread = True

    def on_receive(self, message):
        pass


@turn("characters of a short message", 10, 100)
def short(size, style):
    yield {"llm": style(ok), "window": 0}, "x" * size


@turn("messages in the prompt", 1000, 10_000)
def messages(size, style):
    yield {"llm": style(ok), "history": conversation(size)}, "Go on."


@turn("tools", 20, 200)
def tools(size, style):
    offered = {f"tool{number}": style(new_tool(number)) for number in range(size)}
    yield {"llm": style(one_round([{"name": "tool0"}])), "tools": offered, "window": 0}, "Go on."


@turn("parallel tool calls", 10, 100)
def parallel_calls(size, style):
    model = style(one_round([{"name": "look_up"}] * size))
    yield {"llm": model, "tools": {"look_up": style(new_tool(0))}, "window": 0}, "Go on."


@turn("KB of image", 500, 5000)
def image(size, style):
    data = base64.b64encode(b"\x89PNG" + random.Random(1).randbytes(size * 1000)).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image", "media_type": "image/png", "data": data}]
    yield {"llm": style(ok), "window": 0}, parts


@turn("characters of ASCII, in and out", 100_000, 1_000_000)
def ascii_text(size, style):
    text = "plain text" * (size // 10)
    yield {"llm": style(lambda prompt: "ok" + text), "window": 0}, text


@turn("characters of non-ASCII, in and out", 100_000, 1_000_000)
def other_text(size, style):
    text = "Grüße 世界 🎭" * (size // 10)
    yield {"llm": style(lambda prompt: "ok" + text), "window": 0}, text


@turn("rows in a tool's result", 1000, 10_000)
def result(size, style):
    rows = [{"id": number, "name": "Zoë"} for number in range(size)]
    yield {"llm": style(one_round([{"name": "rows"}])), "tools": {"rows": style(lambda: rows)}, "window": 0}, "Go on."


@turn("chunks", 1000, 10_000)
def chunks(size, style):
    yield {"llm": words(size, style), "window": 0}, "Go on."


@turn("callable subscribers, 50 chunks", 10, 100)
def callable_subscribers(size, style):
    subscribers = [style(lambda event: None) for _ in range(size)]
    yield {"llm": words(50, style), "subscribers": subscribers, "window": 0}, "Go on."


@turn("actor subscribers, 50 chunks", 10, 100)
def actor_subscribers(size, style):
    subscribers = [Listener.start() for _ in range(size)]
    yield {"llm": words(50, style), "subscribers": subscribers, "window": 0}, "Go on."
    for subscriber in subscribers:
        subscriber.stop()


@turn("rows in `state`, one key changed", 5000, 50_000)
def state(size, style):
    def count(context: greenroom.ToolContext):
        if "rows" not in context.state:
            context.state["rows"] = [{"id": number, "name": "Zoë"} for number in range(size)]
        context.state["count"] = context.state.get("count", 0) + 1

    yield {"llm": style(one_round([{"name": "count"}])), "tools": {"count": style(count)}, "window": 0}, "Go on."
