"""A run with one tool call and a typed answer, beside Pydantic AI if that is installed: python benchmarks/runs.py"""

import asyncio
import tempfile
from importlib.util import find_spec

import pydantic
from timing import timed_async

import greenroom

RUNS = 300
ROUNDS = 3


class Answer(pydantic.BaseModel):
    total: int


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def model(prompt):
    await asyncio.sleep(0)
    if len(prompt["messages"]) == 1:
        return {"tool_calls": [{"name": "add", "arguments": '{"a": 1, "b": 2}'}]}
    return '{"total": 3}'


def peer():
    from pydantic_ai import Agent, ModelResponse, NativeOutput, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, _info):
        await asyncio.sleep(0)
        part = ToolCallPart("add", '{"a": 1, "b": 2}') if len(messages) == 1 else TextPart('{"total": 3}')
        return ModelResponse(parts=[part])

    return Agent(FunctionModel(respond), tools=[add], output_type=NativeOutput(Answer))


async def report(name, agent):
    assert (await agent.run("1 + 2?")).output == Answer(total=3)
    best = min([(await timed_async(lambda: agent.run("1 + 2?"), RUNS)).cpu for _ in range(ROUNDS)])
    print(f"{name:24}{best * 1e6:7.0f} µs a run")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, store in ("in memory", None), ("on SQLite", f"{folder}/runs.db"):
            async with greenroom.Runtime(store) as rt:
                await report(f"Greenroom {name}", rt.define("sums", llm=model, tools=[add], output=Answer).aio)
    if find_spec("pydantic_ai"):
        await report("Pydantic AI", peer())


if __name__ == "__main__":
    asyncio.run(main())
