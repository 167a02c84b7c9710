"""Agents for the tests of several runtimes on one store."""

import os
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import aclosing, closing, contextmanager, nullcontext

from greenroom.actors.stores import Store
from support import PATIENCE


class Gate:
    """An agent that answers "hold" by calling a tool, which waits until the gate is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def options(self, label):
        """Its replies name the runtime that made them, and all that the user has said."""

        def hold() -> str:
            self.reached.set()
            self.opened.wait(PATIENCE)
            return "held"

        async def llm(prompt):
            if prompt["messages"][-1]["content"] == "hold":
                return {"content": "", "tool_calls": [{"name": "hold", "arguments": {}}]}
            return f"{label}: " + " ".join(m["content"] for m in prompt["messages"] if m["role"] == "user")

        return {"llm": llm, "tools": [hold]}

    def hold(self, agent):
        turn = agent.send("hold")
        assert self.reached.wait(PATIENCE)
        return turn


class Spy(Store):
    """Another store, with a record of what passes. It can lose a notification, or have none."""

    def __init__(self, inner, notifies=True):
        self.inner, self.notifies = inner, notifies
        self.sent, self.heard, self.rows_read, self.journal_reads = [], [], Counter(), 0
        self.loses = None
        """The next notification that holds these bytes does not arrive."""

    async def commit(self, change):
        self.sent += change.notifications or ()
        await self.inner.commit(change)

    async def read(self, stream, start=0):
        self.journal_reads += 1
        return await self.inner.read(stream, start)

    async def get(self, table, key):
        return await self.inner.get(table, key)

    async def scan(self, table, start=b"", stop=None, limit=None):
        rows = await self.inner.scan(table, start, stop, limit)
        self.rows_read[table] += len(rows)
        return rows

    async def listen(self, address):
        if self.notifies:
            async with aclosing(self.inner.listen(address)) as payloads:
                async for payload in payloads:
                    if self.loses and self.loses in payload:
                        self.loses = None
                        continue
                    yield payload
                    self.heard.append(payload)

    async def close(self):
        await self.inner.close()


@contextmanager
def frozen(child, store):
    """Stop a process with SIGSTOP. On SQLite, not in the middle of a write, where it would hold the file's lock."""
    is_file = "://" not in store
    with closing(sqlite3.connect(store, timeout=PATIENCE)) if is_file else nullcontext() as database:
        if is_file:
            database.execute("BEGIN IMMEDIATE")
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
    try:
        yield
    finally:
        child.send_signal(signal.SIGCONT)


def tell(child):
    child.stdin.write("\n")
    child.stdin.flush()
