"""A model that starts background tasks, and says what they gave."""

import asyncio
import json
import threading

from support import wait_until


async def model(prompt):
    """`call NAME JSON` calls a tool, and several may be joined by `|`. It repeats anything else."""
    last = prompt["messages"][-1]
    text = last["content"] if isinstance(last["content"], str) else json.dumps(last["content"])
    if last["role"] == "user" and text.startswith("call "):
        calls = [(*each.split(" ", 2), "{}") for each in text.split("|")]
        return {"tool_calls": [{"name": name, "arguments": arguments} for _, name, arguments, *_ in calls]}
    return f"heard {text}"


def results(agent):
    """The output of each task that the conversation has been told of."""
    told = [each["content"] for each in agent.history() if each["role"] == "user"]
    return [text.partition("\n")[2] for text in told if text.startswith("[Background task")]


def settled(agent):
    """The results, once no task or turn is left."""
    wait_until(lambda: not agent.tasks() and agent.status().state != "thinking")
    return results(agent)


class Gate(threading.Event):
    async def passed(self):
        while not self.is_set():
            await asyncio.sleep(0.002)
