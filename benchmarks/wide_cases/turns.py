"""Turns that grow in one way each. Given a size and a style of callable, each yields options and a message."""

import base64
import json
import random
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path

import pykka
from timing import conversation

import greenroom
from wide_cases.faces import FACES

TURNS = {}
"""By title: the case, its usual size, its large one, and the faces that it is timed through."""


def turn(title, usual, large, without=()):
    def register(case):
        TURNS[title] = contextmanager(case), usual, large, [face for face in FACES if face not in without]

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


def streaming(pieces, style):
    def model(prompt):
        yield from pieces

    async def async_model(prompt):
        for piece in pieces:
            yield piece

    return model if style is plain else async_model


def words(count, style):
    return streaming(["ok "] * count, style)


@dataclass
class City:
    name: str
    people: int


@dataclass
class Atlas:
    cities: list[City] = field(default_factory=list)


def atlas(count):
    return json.dumps({"cities": [{"name": "Tromsø", "people": number} for number in range(count)]})


@contextmanager
def workspace(files, lines):
    """The tools for a folder of Python files."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            Path(folder, f"m{number}.py").write_text("".join(f"v{number}_{line} = 1\n" for line in range(lines)))
        yield greenroom.Workspace(folder, approval=False)


def one_call(tools, style, name, **arguments):
    return {"llm": style(one_round([{"name": name, "arguments": arguments}])), "tools": [tools], "window": 0}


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


@turn("KB of image", 500, 5000, without=["command line"])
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


@turn("parallel tool calls that read `deps`", 10, 100)
def dependencies(size, style):
    def balance(call: greenroom.ToolContext):
        return call.deps["balance"]

    made = {"deps": style(lambda context: {"balance": 7}), "system": style(lambda turn: f"It is {turn.deps}.")}
    tools = {"balance": style(balance)}
    yield {"llm": style(one_round([{"name": "balance"}] * size)), "tools": tools, "window": 0, **made}, "Go on."


@turn("objects of typed output, validated", 300, 3000)
def typed(size, style):
    text, validate = atlas(size), style(lambda output, turn: len(output.cities) == size)
    yield {"llm": style(lambda prompt: text), "output": Atlas, "validate": validate, "window": 0}, "Go on."


@turn("objects of typed output, in chunks of 16 characters", 100, 1000)
def partial_output(size, style):
    text = atlas(size)
    pieces = [text[start : start + 16] for start in range(0, len(text), 16)]
    yield {"llm": streaming(pieces, style), "output": Atlas, "window": 0}, "Go on."


def guard(style):
    return greenroom.Guard(input=style(lambda text, turn: None), output=style(lambda text, turn: None))


@turn("chunks behind a guard", 1000, 10_000)
def guarded_chunks(size, style):
    yield {"llm": words(size, style), "middleware": [guard(style)], "window": 0}, "Go on."


@turn("messages behind a guard", 200, 2000)
def guarded_messages(size, style):
    yield {"llm": style(ok), "middleware": [guard(style)], "history": conversation(size)}, "Go on."


@turn("messages behind a budget, retries, a fallback and a rate limit", 200, 2000)
def behind_middleware(size, style):
    budget, limit = greenroom.CallBudget(model_calls=9, tokens=10**9), greenroom.RateLimit(10**9, concurrent=8)
    middleware = [budget, greenroom.Retry(), greenroom.Fallback(style(ok)), limit]
    yield {"llm": style(ok), "middleware": middleware, "history": conversation(size)}, "Go on."


@turn("messages, measured for compaction", 1000, 10_000)
def measured(size, style):
    compaction = greenroom.Compaction(context_window=10**9)
    yield {"llm": style(ok), "compaction": compaction, "history": conversation(size)}, "Go on."


@turn("tools in a `ToolSearch`, searched and called", 100, 1000)
def tool_search(size, style):
    search = {"name": "search_tools", "arguments": {"query": "weather"}}
    calls = [search, {"name": "call_tool", "arguments": {"name": "tool0", "arguments": {}}}]
    offered = [greenroom.tool(name=f"tool{number}")(style(new_tool(number))) for number in range(size)]
    yield {"llm": style(one_round(calls)), "tools": [greenroom.ToolSearch(offered)], "window": 0}, "Go on."


@turn("workspace files, searched", 200, 2000)
def workspace_search(size, style):
    with workspace(size, 20) as tools:
        yield one_call(tools, style, "search_files", pattern=r"v\d*7_3\b"), "Go on."


@turn("workspace files, listed", 200, 2000)
def workspace_find(size, style):
    with workspace(size, 1) as tools:
        yield one_call(tools, style, "find_files", pattern="*.py"), "Go on."


@turn("lines of a workspace file, read", 5000, 50_000)
def workspace_read(size, style):
    with workspace(1, size) as tools:
        yield one_call(tools, style, "read_file", path="m0.py"), "Go on."


@turn("lines from a workspace's shell", 10_000, 100_000)
def workspace_shell(size, style):
    with workspace(0, 0) as tools:
        yield one_call(tools, style, "shell", command=f"seq {size}"), "Go on."
