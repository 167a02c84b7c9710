"""Agents for the tests of several runtimes on one store."""

import os
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext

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
