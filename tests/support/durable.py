"""Agents, and ways to look into a store, for the tests of recovery, questions and branches."""

import asyncio
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager

import greenroom
from greenroom.actors.stores import to_store
from greenroom.testing import ScriptedModel, call
from support import PATIENCE


def answer_with_results(prompt):
    """A step that repeats what the tools said since the user last spoke."""
    results = []
    for message in prompt["messages"]:
        results = [] if message["role"] == "user" else results + [message["content"]] * (message["role"] == "tool")
    return " | ".join(results) or f"seen {len(prompt['messages'])}"


def calling(*calls):
    """A model that makes these calls in a conversation's first reply, and then repeats their results."""
    return ScriptedModel(list(calls), then=answer_with_results, by_prompt=True)


def payer(paid, **settings):
    """The options of an agent that asks for approval to pay 5, and then adds it to `paid`."""

    @greenroom.tool(approval=True, **settings)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return {"llm": calling(call("pay", amount=5)), "tools": [pay]}


def pause(store, name="a", clock=None, **options):
    """Leave a paused turn in a store, and return its first question."""
    with greenroom.Runtime(store, clock=clock) as rt:
        return rt.spawn(name, **options).chat("go").pending[0]


def in_store(location, work):
    """The result of `await work(store)`."""

    async def run():
        store = to_store(location)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def rows(location, *tables):
    async def scan(store):
        return [(table, *row) for table in tables for row in await store.scan(table)]

    return in_store(location, scan)


@contextmanager
def process(source, *arguments):
    """A program that runs beside the test, with pipes to its input and output. It is killed at the end."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with closing(child.stdin), closing(child.stdout):
        try:
            yield child
        finally:
            child.kill()
            child.wait(PATIENCE)
