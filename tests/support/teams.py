"""Models for teams. Each decides from its prompt alone, so it gives the same answers after a restart."""

import asyncio
import threading

import greenroom
from greenroom.testing import ScriptedModel, call


def task_of(prompt):
    return next(message["content"] for message in reversed(prompt["messages"]) if message["role"] == "user")


def results_of(prompt):
    """The results of the last reply's calls."""
    results = []
    for message in reversed(prompt["messages"]):
        if message["role"] != "tool":
            break
        results.insert(0, message["content"])
    return results


def billed(reply):
    """A reply that used one token each way."""
    reply = {"content": reply} if isinstance(reply, str) else reply
    return {**reply, "usage": {"input_tokens": 1, "output_tokens": 1}}


def caller(*calls):
    """A model that makes these calls at once, then answers with their results."""

    def step(prompt):
        if results := results_of(prompt):
            return billed(" | ".join(results))
        return billed({"tool_calls": [one for made in calls for one in made["tool_calls"]]})

    return ScriptedModel(then=step)


def relay(tool, parameter="task"):
    """A model that passes its message to a tool, then answers with the result."""

    def step(prompt):
        results = results_of(prompt)
        return billed(results[0] if results else call(tool, **{parameter: task_of(prompt)}))

    return ScriptedModel(then=step)


def parrot(prefix=""):
    return ScriptedModel(then=lambda prompt: billed(prefix + task_of(prompt)))


def payer(paid, **settings):
    """The options of an agent that pays whoever its message names, once a person approves."""

    @greenroom.tool(approval=True, **settings)
    async def pay(to: str):
        paid.append(to)
        return f"paid {to}"

    return {"llm": relay("pay", "to"), "tools": [pay]}


class Stall:
    """An agent whose tool never returns."""

    def __init__(self):
        self.began, self.cancelled = threading.Event(), threading.Event()

        async def wait(task: str):
            self.began.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.set()

        self.options = {"llm": relay("wait"), "tools": [wait]}


def boss_of(worker, **settings):
    """The options of an agent that passes its message to one sub-agent."""
    return {"llm": relay("worker"), "tools": [greenroom.SubAgent(worker, name="worker", **settings)]}


def names(runtime):
    return [agent.name for agent in runtime.agents()]
