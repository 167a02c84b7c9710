"""What model-written code costs, here and in langchain-quickjs and bare pydantic-monty.

    uv venv /tmp/peer && uv pip install -p /tmp/peer langchain-quickjs pydantic-monty
    python benchmarks/code_mode.py /tmp/peer/bin/python [call | snippet]

Each side has a process of its own. Processor time includes its workers.

`call`: whole turns whose code makes few calls or many, one after another. The figure is the difference, for each call.

`snippet`: code that makes one tool call in a fresh context, after a model has thought for a moment. Elapsed time runs
from the model's reply until the result is ready for the model. Greenroom's figures include the tool round, with its
validation and journal, and its processor time the rest of the turn. Monty's are of the sandbox alone.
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
from pathlib import Path

from timing import NO_TELEMETRY, use_test_support

FEW, MANY, LAPS = 10, 510, 5
CODE = "{{ let n = 0; for (let i = 0; i < {}; i++) n = Number(await tools.add({{a: n, b: 1}})); globalThis.n = n; }} n"
SNIPPETS, THINKING_SECONDS, FIRST_THINKING_SECONDS = 300, 0.005, 1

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


async def greenroom_snippets(think: Callable[[], Awaitable[None]], ready: Callable[[str], None]) -> None:
    import greenroom

    async def llm(prompt: dict) -> object:
        if (last := prompt["messages"][-1])["role"] == "tool":
            ready(last["content"])
            return "Done."
        await think()
        return {"tool_calls": [{"name": "run_js", "arguments": {"code": "await tools.add({a: 1, b: 2})"}}]}

    coder = greenroom.Runtime(loop=asyncio.get_running_loop()).define("c", llm=llm, tools=[greenroom.CodeMode([add])])
    for key in range(SNIPPETS + 1):
        await coder(str(key)).aio.chat("Add.")


async def monty_snippets(think: Callable[[], Awaitable[None]], ready: Callable[[str], None]) -> None:
    from pydantic_monty import AsyncMonty

    async with AsyncMonty() as pool:
        for _ in range(SNIPPETS + 1):
            await think()
            async with pool.checkout() as session:
                ready(str(await session.feed_run("await add(a=1, b=2)", external_lookup={"add": add})))


def family_time() -> float:
    """The processor time of this process and its living children. It needs Linux."""
    threads = Path("/proc/self/task").iterdir()
    children = [child for thread in threads for child in (thread / "children").read_text().split()]
    files = [file for child in children for file in Path(f"/proc/{child}/task").glob("*/schedstat")]
    return time.process_time() + sum(int(file.read_text().split()[0]) for file in files) / 1e9


async def measure_snippets(side: str) -> dict[str, float]:
    """Microseconds for each snippet."""
    elapsed, processor, began = [], [], 0.0

    async def think() -> None:
        nonlocal began
        await asyncio.sleep(THINKING_SECONDS if elapsed else FIRST_THINKING_SECONDS)
        if len(elapsed) in (1, SNIPPETS):
            processor.append(family_time())
        began = time.perf_counter()

    def ready(result: str) -> None:
        elapsed.append((time.perf_counter() - began) * 1e6)
        assert result == "3", result

    await {"greenroom": greenroom_snippets, "pydantic-monty": monty_snippets}[side](think, ready)
    each = (processor[1] - processor[0]) / (SNIPPETS - 1) * 1e6
    return {"first": elapsed[0], "elapsed": statistics.median(elapsed[1:]), "processor": each}


def compare_snippets(peer_python: str) -> None:
    figures = {}
    for side, python in (("greenroom", sys.executable), ("pydantic-monty", peer_python)):
        got = figures[side] = json.loads(
            subprocess.check_output([python, __file__, "--snippets", side], env=NO_TELEMETRY)
        )
        print(f"{side:18}", *(f"{got[name]:7.0f} µs {name}" for name in ("processor", "elapsed", "first")))
    ratio = figures["pydantic-monty"]["elapsed"] / figures["greenroom"]["elapsed"]
    print(f"Monty's elapsed time over ours: {ratio:.2f}")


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
        case ["--snippets", side]:
            print(json.dumps(asyncio.run(measure_snippets(side))))
        case [peer_python, *rows] if {*rows} <= {"call", "snippet"}:
            for row in rows or ("call", "snippet"):
                {"call": compare_calls, "snippet": compare_snippets}[row](peer_python)
        case _:
            sys.exit(__doc__)
