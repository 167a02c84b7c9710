"""Options are read where they stall no loop, and equal tools share a schema without mixing anything up."""

import asyncio
import functools
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from greenroom.testing import call


class WatchedPath:
    """A path that notes whether a loop was running on each thread that used it."""

    def __init__(self, path):
        self.path, self.on_a_loop = path, set()

    def __fspath__(self):
        self.on_a_loop.add(asyncio._get_running_loop() is not None)
        return str(self.path)


@pytest.mark.parametrize("option", ["script", "skills", "prompts", "extensions"])
def test_files_are_never_read_on_a_loop(rt, tmp_path, option):
    script = Path(tmp_path, "script.js")
    script.write_text("function one() { return 1; }")
    Path(tmp_path, "SKILL.md").write_text("---\nname: one\ndescription: Say one.\n---\nSay one.")
    given = {option: (watched := WatchedPath(script if option == "script" else tmp_path))}

    async def through_aio():
        await rt.aio.define("kind", **given)
        await rt.aio.spawn("b", **given)
        await rt.spawn("c").aio.configure(**given)

    rt.spawn("a").configure(**given)
    asyncio.run(through_aio())
    assert watched.on_a_loop == {False}


def test_the_serialiser_is_imported_before_a_turn_needs_it_and_not_for_a_plain_chat():
    program = """
import sys, greenroom
assert greenroom.spawn("plain").chat("hi") and "pydantic_core" not in sys.modules
greenroom.spawn("scripted", script="function f() {}", handlers={"f": dict}, trusted=True)
assert "pydantic_core" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def closure(hint, default, owner=None):
    def pick(choice=default):
        return [owner, choice]

    pick.__annotations__["choice"] = hint
    return pick


def test_closures_with_one_schema_keep_their_own_variables(rt):
    def model(prompt):
        last = prompt["messages"][-1]
        return last["content"] if last["role"] == "tool" else call("pick")

    def pick(owner, choice: int = 2):
        return [owner, choice]

    tools = [closure(int, 1, "ann"), closure(int, 1, "bo"), *(functools.partial(pick, owner=o) for o in "cd")]
    replies = [rt.spawn(str(n), llm=model, tools=[tool]).chat("go").content for n, tool in enumerate(tools)]
    assert replies == ['["ann",1]', '["bo",1]', '["c",2]', '["d",2]']


def test_closures_that_differ_only_in_a_hint_or_a_default_get_their_own_schemas(rt):
    cases = [
        (Literal["a", "b"], "a", {"default": "a", "enum": ["a", "b"], "type": "string"}),
        (Literal["b", "a"], "a", {"default": "a", "enum": ["b", "a"], "type": "string"}),
        (Literal["a", "c"], "a", {"default": "a", "enum": ["a", "c"], "type": "string"}),
        (int, 1, {"default": 1, "type": "integer"}),
        (int, True, {"default": True, "type": "integer"}),
        (list, [1], {"default": [1], "items": {}, "type": "array"}),
        (Annotated[int, []], 2, {"default": 2, "type": "integer"}),
        *((Annotated[int, pydantic.Field(le=n)], 1, {"default": 1, "maximum": n, "type": "integer"}) for n in (5, 6)),
    ]

    def model(prompt):
        return repr(sorted(prompt["tools"][0]["parameters"]["properties"]["choice"].items()))

    for number, (hint, default, schema) in enumerate(cases):
        agent = rt.spawn(str(number), llm=model, tools=[closure(hint, default)])
        assert agent.chat("go").content == repr(sorted(schema.items()))
