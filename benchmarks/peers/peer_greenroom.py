"""Greenroom, on the caller's loop, with default settings."""

from workloads import BASE_URL, add, lookup, main

# isort: split

import asyncio
from functools import cache

from script import CHUNK, TOOL_ARGS_JSON, reply, wants_tool

import greenroom


@cache
def shared_runtime():
    return greenroom.Runtime(loop=asyncio.get_running_loop())


def model(script, http):
    if http:
        return greenroom.model(f"openai:{script.name}", base_url=BASE_URL, max_retries=0)

    async def stream(prompt):
        await asyncio.sleep(0)
        for _ in range(script.chunks):
            yield CHUNK

    async def complete(prompt):
        await asyncio.sleep(0)
        seen = len(prompt["messages"])
        if wants_tool(script, seen):
            return {"tool_calls": [{"id": f"call_{seen}", "name": "add", "arguments": TOOL_ARGS_JSON}]}
        return reply(seen)

    return stream if script.chunks else complete


class Chat:
    made = 0

    def __init__(self, model, name, tools=False, db=None):
        if db:
            self.runtime = greenroom.Runtime(db, loop=asyncio.get_running_loop())
        else:  # The workloads reuse names and expect a new conversation each time.
            Chat.made += 1
            self.runtime, name = shared_runtime(), f"{name}-{Chat.made}"
        self.agent = self.runtime.spawn(name, llm=model, tools=[add, lookup] if tools else [])

    async def say(self, text):
        return (await self.agent.aio.chat(text)).content

    async def stream(self, text, sink):
        async for event in self.agent.chat_stream(text):
            if event.type == "chunk":
                sink(event.delta)

    async def close(self):
        await self.runtime.aio.close()


class Service:
    async def open(self, model, url):
        self.runtime = greenroom.Runtime(url, loop=asyncio.get_running_loop())
        self.kind = self.runtime.define("chat", llm=model)

    async def say(self, name, text):
        return (await self.kind(name).aio.chat(text)).content

    async def close(self):
        await self.runtime.aio.close()


main(model, Chat, Service)
