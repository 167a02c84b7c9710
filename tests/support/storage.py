"""Shared by the tests of stores."""

import asyncio
import sqlite3
import subprocess
import traceback
from contextlib import closing

import greenroom
from greenroom.actors.stores import Conflict, to_store
from support import said

KEY = "a key that is long enough"


def run(location, scenario, connections=1, key=None):
    """Run a coroutine function with some stores that are open on one location."""

    async def main():
        stores = [to_store(location, key) for _ in range(connections)]
        try:
            await scenario(*stores)
        finally:
            for store in stores:
                await store.close()

    asyncio.run(main())


async def applies(store, change):
    try:
        await store.commit(change)
    except Conflict:
        return False
    return True


async def ok(prompt):
    return "ok"


def chat(location, *texts, key=None):
    """Say these things in a new runtime, and give all that the user has said so far."""
    with greenroom.Runtime(location, key=key) as rt:
        agent = rt.spawn("alice", llm=ok)
        for text in texts:
            agent.chat(text)
        return [content for role, content in said(agent) if role == "user"]


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def raw_bytes(path):
    """A file and those beside it. Another process reads them: closing one here would drop SQLite's locks."""
    return subprocess.run(["cat", *path.parent.glob(f"{path.name}*")], check=True, capture_output=True).stdout


def all_text_of(error):
    """Everything that a crash reporter could print, hidden links included."""
    linked = error.__cause__ or error.__context__
    return "".join(traceback.format_exception_only(error)) + (all_text_of(linked) if linked else "")
