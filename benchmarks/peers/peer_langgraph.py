"""LangChain's create_agent on LangGraph, for the stored workloads. It writes once a turn, its fastest setting."""

from workloads import POOL_SIZE, main

# isort: split

import asyncio

import aiosqlite
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from script import reply


class Fake(BaseChatModel):
    """The bundled fakes run async calls in a thread, which would count against the peer."""

    @property
    def _llm_type(self):
        return "fake"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply(len(messages))))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(0)
        return self._generate(messages)


def model(script, http):
    return Fake()


class Chat:
    def __init__(self, model, name, db):
        self.saver = AsyncSqliteSaver(aiosqlite.connect(db))
        self.config = {"configurable": {"thread_id": name}}
        self.agent = create_agent(model, [], name=name, checkpointer=self.saver)

    async def say(self, text):
        state = await self.agent.ainvoke({"messages": [HumanMessage(text)]}, config=self.config, durability="exit")
        return state["messages"][-1].content

    async def close(self):
        await self.saver.conn.close()


class Service:
    async def open(self, model, url):
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        self.pool = AsyncConnectionPool(url, min_size=POOL_SIZE, kwargs=settings, open=False)
        await self.pool.open(wait=True)
        saver = AsyncPostgresSaver(self.pool)
        await saver.setup()
        self.agent = create_agent(model, [], checkpointer=saver)

    async def say(self, name, text):
        config = {"configurable": {"thread_id": name}}
        state = await self.agent.ainvoke({"messages": [HumanMessage(text)]}, config=config, durability="exit")
        return state["messages"][-1].content

    async def close(self):
        await self.pool.close()


main(model, Chat, Service)
