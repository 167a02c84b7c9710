"""Pydantic AI, for the ``runs`` workload."""

from workloads import add, lookup, main

# isort: split

import asyncio

from pydantic_ai import Agent, ModelResponse, NativeOutput, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from script import TOOL_ARGS_JSON, answer, wants_tool


def model(script, http):
    async def respond(messages, _info):
        await asyncio.sleep(0)
        seen = len(messages)
        part = ToolCallPart("add", TOOL_ARGS_JSON) if wants_tool(script, seen) else TextPart(answer(script, seen))
        return ModelResponse(parts=[part])

    return FunctionModel(respond)


class Runner:
    def __init__(self, model, Answer):
        self.agent = Agent(model, tools=[add, lookup], output_type=NativeOutput(Answer))

    async def run(self, text):
        return (await self.agent.run(text)).output


main(model, Runner=Runner)
