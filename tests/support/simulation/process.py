"""One simulated process: its runtime, and the model, tools and middleware of its agents."""

import asyncio

import greenroom
from support.simulation.store import Connection


class Watchful:
    """Turn middleware changes how a turn starts and stops, and how a message joins it."""

    reads_history = False

    async def turn(self, turn, proceed):
        await asyncio.sleep(0.001)
        return await proceed(turn)


class PromptCheck:
    """Whatever an agent was woken from, its prompt starts with what the store had when the turn began."""

    reads_history = False

    def __init__(self, ledger):
        self.ledger = ledger

    async def model(self, request, proceed):
        turn = request.effect.turn
        self.ledger.prompted(turn.id, turn.window, request.prompt["messages"])
        return await proceed(request)


class Process:
    def __init__(self, world):
        self.world, self.connection, self.callers = world, Connection(world), []
        self.runtime = greenroom.Runtime(self.connection, loop=world.loop, clock=world.clock)
        tools = [self.work, greenroom.tool(self.pay, approval=True, expires=world.expires), self.ask]
        helper = greenroom.SubAgent({"tools": [*tools]}, name="helper")
        if world.has_tasks:
            tools += [
                greenroom.tool(self.work, name="bg_work", background=True),
                greenroom.tool(self.pay, name="bg_pay", background=True, approval=True, expires=world.expires),
                greenroom.tool(self.ask, name="bg_ask", background=True),
                greenroom.SubAgent({"tools": [*tools]}, name="bg_helper", background=True),
            ]
        options = {
            "tools": [*tools, helper],
            "subscribers": [self.hear],
            "middleware": [*world.middleware, PromptCheck(world.ledger)],
        }
        self.desk = self.runtime.define("desk", llm=self.model, window=world.window, **options)

    async def hear(self, event):
        if not self.connection.is_dead:
            self.world.ledger.heard(self, event)

    async def model(self, prompt):
        """A message is a number and a plan: the tools to call at once, each perhaps with a plan of its own."""
        await self.world.pause()
        last = prompt["messages"][-1]
        has_plan = last["role"] == "user" and not last["content"].startswith("[Background task")
        number, *plan = last["content"].split() if has_plan else [""]
        calls = []
        for place, step in enumerate(plan):
            tool, _, inner = step.partition(":")
            label = f"{number}.{place}"
            calls.append(
                {"name": tool, "arguments": {"task": f"{label} {inner}"} if "helper" in tool else {"label": label}}
            )
        return {"tool_calls": calls} if calls else f"reply to {len(prompt['messages'])}"

    async def work(self, label: str, context: greenroom.ToolContext):
        await self._act(context, label)

    async def pay(self, label: str, context: greenroom.ToolContext):
        await self._act(context, label, needs_approval=True)

    async def ask(self, label: str, context: greenroom.ToolContext):
        answer = greenroom.interrupt({"arguments": {"label": label}})
        self.world.ledger.check(answer == label, f"{label} got the answer to {answer}")
        await self._act(context, label)

    async def _act(self, context, label, needs_approval=False):
        if not self.connection.is_dead:
            self.world.ledger.ran(context.call_id, label, needs_approval)
            is_regenerated = context._effect.turn.playback is not None
            self.world.ledger.repeated(context.agent.partition("/~")[0], label, is_regenerated)
        await self.world.pause()
