"""A user's validators of a tool's arguments, and files that are too large to read."""

import threading
from typing import Annotated

import annotated_types
import pydantic
import pytest

import greenroom
from greenroom.testing import ScriptedModel, call


@pytest.mark.parametrize("hook", [pydantic.AfterValidator, annotated_types.Predicate])
@pytest.mark.parametrize(("edit", "expected"), [(None, [1]), ({"n": 2}, [1, 2])])
@pytest.mark.parametrize("stored", [False, True])
def test_they_run_once_and_off_the_loop_across_an_approval(tmp_path, hook, edit, expected, stored):
    seen, threads = [], set()

    def check(n):
        seen.append(n)
        threads.add(threading.current_thread())
        return n

    @greenroom.tool(approval=lambda arguments: arguments["n"] > 0)
    async def pay(n: Annotated[int, hook(check)]):
        return [n, threading.current_thread() in threads]

    with greenroom.Runtime(tmp_path / "s.db" if stored else None) as rt:
        agent = rt.spawn("a", llm=ScriptedModel(call("pay", n=1), "Done."), tools=[pay])
        agent.approve(agent.chat("hi").pending[0].id, arguments=edit)
        assert (seen, agent.history()[2]["content"]) == (expected, f"[{expected[-1]},false]")


def test_one_that_hangs_costs_only_its_call(rt):
    release = threading.Event()

    @greenroom.tool(timeout=0.05)
    def pay(n: Annotated[int, pydantic.AfterValidator(lambda n: release.wait(10))]): ...

    agent = rt.spawn("a", llm=ScriptedModel(call("pay", n=1), "Done."), tools=[pay])
    agent.chat("hi")
    release.set()
    assert "did not run. Checking them took over 0.05 s" in agent.history()[2]["content"]


def test_plain_arguments_take_no_thread(rt):
    class Order(pydantic.BaseModel):
        function: str = pydantic.Field(pattern="^a+$")
        items: list[int] = pydantic.Field(default_factory=list)

    async def place(order: Order, count: int = 1):
        return threading.active_count()

    async def llm(prompt):
        if len(prompt["messages"]) == 1:
            return {"content": str(threading.active_count()), **call("place", order={"function": "a"})}
        return "Done."

    agent = rt.spawn("a", llm=llm, tools=[place])
    agent.chat("hi")
    assert int(agent.history()[2]["content"]) <= int(agent.history()[1]["content"])


@pytest.mark.parametrize("kind", [greenroom.Image, greenroom.Document])
def test_a_huge_file_is_refused_unread(tmp_path, kind):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(greenroom.LimitExceeded, match="over 256 MB"):
        kind(tmp_path / "big")
