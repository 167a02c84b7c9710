"""What a tool call from model-written code costs, here and in langchain-quickjs.

    uv venv /tmp/peer && uv pip install -p /tmp/peer langchain-quickjs
    python benchmarks/code_mode.py /tmp/peer/bin/python

Each side has a process of its own, and runs whole turns whose code makes few calls or many, one after another. The
figure is the difference, for each call. Processor time includes its workers.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable

from timing import NO_TELEMETRY, use_test_support

FEW, MANY, LAPS = 10, 510, 5
CODE = "{{ let n = 0; for (let i = 0; i < {}; i++) n = Number(await tools.add({{a: n, b: 1}})); globalThis.n = n; }} n"

Turn = Callable[[str], Awaitable[str]]
"""Runs a turn in which the model writes this code, and gives the tool's result."""


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def with_greenroom() -> tuple[Turn, Callable[[], float]]:
    import greenroom

    use_test_support()
    from support.sandbox import cpu_seconds, workers_of

    async def llm(prompt: dict) -> object:
        last = prompt["messages"][-1]
        calls = [{"name": "run_js", "arguments": {"code": last["content"]}}]
        return last["content"] if last["role"] == "tool" else {"tool_calls": calls}

    coder = greenroom.Runtime(loop=asyncio.get_running_loop()).define("c", llm=llm, tools=[greenroom.CodeMode([add])])
    keys = map(str, itertools.count())

    async def turn(code: str) -> str:
        return (await coder(next(keys)).aio.chat(code)).content

    return turn, lambda: time.process_time() + sum(map(cpu_seconds, workers_of()))


def with_langchain() -> tuple[Turn, Callable[[], float]]:
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import tool
    from langchain_quickjs import CodeInterpreterMiddleware

    class Model(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools: object, **settings: object) -> Model:
            return self

        def _generate(self, messages: list, *unused: object, **settings: object) -> ChatResult:
            last = messages[-1]
            calls = [{"id": "call", "name": "eval", "args": {"code": last.content}}]
            reply = AIMessage(last.content) if last.type == "tool" else AIMessage("", tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    interpreter = CodeInterpreterMiddleware(ptc=[tool(add)], max_ptc_calls=None, timeout=600)
    agent = create_agent(Model(), middleware=[interpreter])

    async def turn(code: str) -> str:
        return (await agent.ainvoke({"messages": [("user", code)]}))["messages"][-1].content

    return turn, time.process_time


async def measure(side: str) -> dict[str, float]:
    """Microseconds for each call."""
    turn, processor_time = {"greenroom": with_greenroom, "langchain-quickjs": with_langchain}[side]()

    async def timed(calls: int) -> tuple[float, float]:
        began = processor_time(), time.perf_counter()
        result = await turn(CODE.format(calls))
        assert str(calls) in result, result
        return processor_time() - began[0], time.perf_counter() - began[1]

    await timed(FEW)
    laps = [(await timed(FEW), await timed(MANY)) for _ in range(LAPS)]
    return {
        clock: statistics.median(many[index] - few[index] for few, many in laps) / (MANY - FEW) * 1e6
        for index, clock in enumerate(("processor", "elapsed"))
    }


def compare_calls(peer_python: str) -> None:
    figures = {}
    for side, python in (("greenroom", sys.executable), ("langchain-quickjs", peer_python)):
        figures[side] = json.loads(subprocess.check_output([python, __file__, "--side", side], env=NO_TELEMETRY))
        print(f"{side:18} {figures[side]['processor']:7.0f} µs processor {figures[side]['elapsed']:7.0f} µs elapsed")
    print(f"{figures['langchain-quickjs']['processor'] / figures['greenroom']['processor']:.1f} times cheaper")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--side", side]:
            print(json.dumps(asyncio.run(measure(side))))
        case [peer_python]:
            compare_calls(peer_python)
        case _:
            sys.exit(__doc__)
