"""The OpenAI Agents SDK. History is passed as a list, or kept in its SQLiteSession."""

from workloads import add, lookup, main

# isort: split

import asyncio

from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from script import TOOL_ARGS_JSON, answer, wants_tool

set_tracing_disabled(True)
TOOLS = [function_tool(add), function_tool(lookup)]


class Fake(Model):
    """The bundled ScriptedModel deep-copies and keeps every input, which would count against the peer."""

    def __init__(self, script):
        self.script = script

    async def get_response(self, system_instructions, input, *args, **kwargs):
        await asyncio.sleep(0)
        seen = 1 if isinstance(input, str) else len(input)
        if wants_tool(self.script, seen):
            call = ResponseFunctionToolCall(
                type="function_call", call_id=f"call_{seen}", name="add", arguments=TOOL_ARGS_JSON
            )
            return ModelResponse(output=[call], usage=Usage(), response_id=None)
        content = [ResponseOutputText(type="output_text", text=answer(self.script, seen), annotations=[])]
        item = ResponseOutputMessage(
            id=f"m{seen}", type="message", role="assistant", status="completed", content=content
        )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def model(script, http):
    return Fake(script)


class Chat:
    def __init__(self, model, name, tools=False, db=None):
        self.agent = Agent(name=name, model=model, tools=TOOLS if tools else [])
        self.history, self.session = [], db and SQLiteSession(name, db)

    async def say(self, text):
        if self.session is not None:
            return (await Runner.run(self.agent, text, session=self.session)).final_output
        result = await Runner.run(self.agent, [*self.history, {"role": "user", "content": text}])
        self.history = result.to_input_list()
        return result.final_output

    async def close(self):
        self.session.close()


class TypedRunner:
    def __init__(self, model, Answer):
        self.agent = Agent(name="runs", model=model, tools=TOOLS, output_type=Answer)

    async def run(self, text):
        return (await Runner.run(self.agent, text)).final_output


main(model, Chat, Runner=TypedRunner)
