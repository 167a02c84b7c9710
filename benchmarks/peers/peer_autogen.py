"""AutoGen's AssistantAgent. It keeps its own history and has no SQLite store.

Options: ``actor`` (each turn is a message through autogen-core's actor runtime), ``aiohttp``.
"""

from workloads import BASE_URL, OPTIONS, add, lookup, main, sdk_http_client

# isort: split

import asyncio
from functools import cache
from itertools import count

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent, TextMessage
from autogen_core import AgentId, BaseAgent, CancellationToken, FunctionCall, SingleThreadedAgentRuntime
from autogen_core.models import CreateResult, RequestUsage
from autogen_core.tools import FunctionTool
from autogen_ext.models.replay import ReplayChatCompletionClient
from script import CHUNK, TOOL_ARGS_JSON, reply, wants_tool

TOOLS = [FunctionTool(f, description=f.__doc__) for f in (add, lookup)]
INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}


def result(content, finish="stop"):
    return CreateResult(content=content, finish_reason=finish, usage=RequestUsage(1, 1), cached=False)


class Fake(ReplayChatCompletionClient):
    """The stock replay client tokenizes the whole history per call, which would count against the peer."""

    def __init__(self, script):
        super().__init__([], INFO)
        self.script = script

    async def create(self, messages, **kwargs):
        await asyncio.sleep(0)
        seen = len(messages)
        if wants_tool(self.script, seen):
            return result([FunctionCall(f"call_{seen}", TOOL_ARGS_JSON, "add")], "function_calls")
        return result(reply(seen))

    async def create_stream(self, messages, **kwargs):
        await asyncio.sleep(0)
        for _ in range(self.script.chunks):
            yield CHUNK
        yield result(CHUNK * self.script.chunks)


def model(script, http):
    if not http:
        return Fake(script), script
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(
        model=script.name, base_url=BASE_URL, model_info=INFO, max_retries=0, http_client=sdk_http_client()
    )
    return client, script


class Chat:
    def __init__(self, model, name, tools=False):
        client, script = model
        self.agent = AssistantAgent(
            name, client, tools=TOOLS if tools else None, system_message=None,
            max_tool_iterations=10, model_client_stream=bool(script.chunks),
        )  # fmt: skip

    async def say(self, text):
        response = await self.agent.on_messages([TextMessage(source="user", content=text)], CancellationToken())
        return response.chat_message.content

    async def stream(self, text, sink):
        messages = [TextMessage(source="user", content=text)]
        async for event in self.agent.on_messages_stream(messages, CancellationToken()):
            if isinstance(event, ModelClientStreamingChunkEvent) and event.content:
                sink(event.content)


class Actor(BaseAgent):
    def __init__(self, chat):
        super().__init__("a chat")
        self.chat = chat

    async def on_message_impl(self, message, ctx):
        return TextMessage(source="agent", content=await self.chat.say(message.content))


@cache
def runtime():
    shared = SingleThreadedAgentRuntime()
    shared.start()
    return shared


class ActorChat:
    keys = count()

    def __init__(self, model, name, tools=False):
        self.unregistered = Actor(Chat(model, name, tools))
        self.id = AgentId("chat", str(next(self.keys)))

    async def say(self, text):
        if self.unregistered:
            await self.unregistered.register_instance(runtime(), self.id)
            self.unregistered = None
        return (await runtime().send_message(TextMessage(source="user", content=text), self.id)).content


main(model, ActorChat if "actor" in OPTIONS else Chat)
