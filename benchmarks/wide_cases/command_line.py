"""The `greenroom` command, on SQLite. Given a store and a size, each returns the timer of a whole process."""

import os
import resource
import runpy
import subprocess
import sys
from functools import partial

from timing import Timer, conversation

import greenroom

APPLICATION = """
import greenroom

@greenroom.tool(approval=True)
async def pay() -> str:
    return "paid"

async def model(prompt):
    return "ok" if prompt["messages"][-1]["role"] == "tool" else {{"tool_calls": [{{"name": "pay"}}]}}

rt = greenroom.Runtime({store!r})
kind = rt.define("kind", llm=model, tools=[pay])
"""


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(store, *words):
    """The command starts in the store's folder."""
    command, environment = [sys.executable, "-m", "greenroom", *words], os.environ | {"GREENROOM_STORE": str(store)}
    with Timer(children_cpu) as timer:
        subprocess.run(command, cwd=store.parent, env=environment, input=b"", stdout=subprocess.DEVNULL, check=True)
    return timer


def chat(store, size):
    fill(store, size)
    return run(store, "chat", "a")


def history(store, size):
    fill(store, size)
    return run(store, "history", "a")


def fill(store, messages):
    with greenroom.Runtime(store) as rt:
        rt.spawn("a").set_history(conversation(messages))


def on_application(command, store, size):
    """Each conversation has a finished turn, and one that waits for an approval."""
    (store.parent / "app.py").write_text(APPLICATION.format(store=str(store)))
    application = runpy.run_path(str(store.parent / "app.py"))
    with application["rt"]:
        for key in range(size):
            agent = application["kind"](str(key))
            agent.approve(agent.chat("Pay.").pending[0].id)
            agent.chat("Pay.")
    return run(store, *command, "app:rt")


COMMANDS = {
    "earlier messages, as `greenroom chat` starts": (chat, 1000, 10_000),
    "messages out of `greenroom history`": (history, 1000, 10_000),
    "conversations, in `greenroom replay`": (partial(on_application, ["replay", "--sample", "1000"]), 30, 300),
    "paused conversations, in `greenroom check`": (partial(on_application, ["check"]), 30, 300),
}
