"""Agno. History is passed as a list. Option: ``aiohttp``."""

from workloads import POOL_SIZE, add, lookup, main, sdk_client

# isort: split

import asyncio
from dataclasses import dataclass

from agno.agent import Agent
from agno.models.base import Model
from agno.models.message import Message
from agno.models.response import ModelResponse
from agno.tools import tool
from script import CHUNK, TOOL_ARGS_JSON, answer, parse, wants_tool

TOOLS = [tool(add), tool(lookup)]


@dataclass
class Fake(Model):
    """Agno bundles no fake model."""

    async def ainvoke(self, messages, **kwargs):
        await asyncio.sleep(0)
        seen = len(messages) - (messages[0].role == "system")  # Agno asks for a typed answer in one.
        if wants_tool(parse(self.id), seen):
            function = {"name": "add", "arguments": TOOL_ARGS_JSON}
            call = {"id": f"call_{seen}", "type": "function", "function": function}
            return ModelResponse(role="assistant", tool_calls=[call])
        return ModelResponse(role="assistant", content=answer(parse(self.id), seen))

    async def ainvoke_stream(self, messages, **kwargs):
        await asyncio.sleep(0)
        for _ in range(parse(self.id).chunks):
            yield ModelResponse(content=CHUNK)

    def unused(self, *args, **kwargs):
        raise NotImplementedError

    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = unused


def model(script, http):
    if not http:
        return Fake(id=script.name)
    from agno.models.openai import OpenAIChat

    return OpenAIChat(id=script.name, async_client=sdk_client())


def kept_in(db, name):
    """By default Agno would send only the last 3 runs."""
    return {
        "db": db,
        "session_id": name,
        "add_history_to_context": True,
        "num_history_runs": 10_000,
        "cache_session": True,
    }


class Chat:
    def __init__(self, model, name, tools=False, db=None):
        self.db, self.history, stored = None, [], {}
        if db:
            from agno.db.sqlite import SqliteDb

            self.db = SqliteDb(db_file=db)
            stored = kept_in(self.db, name)
        self.agent = Agent(model=model, name=name, tools=TOOLS if tools else None, telemetry=False, **stored)

    async def say(self, text):
        if self.db:
            return (await self.agent.arun(text)).content
        result = await self.agent.arun([*self.history, Message(role="user", content=text)])
        self.history = result.messages
        return result.content

    async def stream(self, text, sink):
        async for event in self.agent.arun(text, stream=True):
            if event.event == "RunContent" and event.content:
                sink(event.content)

    async def close(self):
        self.db.close()


class Service:
    async def open(self, model, url):
        from agno.db.postgres import AsyncPostgresDb
        from sqlalchemy.ext.asyncio import create_async_engine

        url = url.replace("postgresql://", "postgresql+psycopg_async://")
        self.engine = create_async_engine(url, pool_size=POOL_SIZE, max_overflow=0)
        self.model, self.db, self.agents = model, AsyncPostgresDb(db_engine=self.engine), {}

    async def say(self, name, text):
        if name not in self.agents:  # An agent caches one session.
            self.agents[name] = Agent(model=self.model, telemetry=False, **kept_in(self.db, name))
        return (await self.agents[name].arun(text)).content

    async def close(self):
        await self.engine.dispose()


class Runner:
    def __init__(self, model, Answer):
        self.agent = Agent(model=model, tools=TOOLS, output_schema=Answer, telemetry=False)

    async def run(self, text):
        return (await self.agent.arun(text)).content


main(model, Chat, Service, Runner)
