"""Greenroom, on the caller's loop, with default settings."""

from workloads import BASE_URL, add, lookup, main

# isort: split

import asyncio
from functools import cache

from script import CHUNK, TOOL_ARGS_JSON, answer, wants_tool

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
        return answer(script, seen)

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


class Runner:
    def __init__(self, model, Answer):
        self.kind = shared_runtime().define("runs", llm=model, tools=[add, lookup], output=Answer)

    async def run(self, text):
        return (await self.kind.aio.run(text)).output


async def snippets(think, ready, count):
    """Each includes the whole tool round, with its validation and its journal."""

    async def llm(prompt):
        if (last := prompt["messages"][-1])["role"] == "tool":
            ready(last["content"])
            return "Done."
        await think()
        return {"tool_calls": [{"name": "run_js", "arguments": {"code": "await tools.add({a: 1, b: 2})"}}]}

    coder = shared_runtime().define("coder", llm=llm, tools=[greenroom.CodeMode([add])])
    for key in range(count):
        await coder(str(key)).aio.chat("Add.")
    await shared_runtime().aio.close()


main(model, Chat, Service, Runner, snippets)
