"""For type checkers to read, and never run. They must report each line that is marked as wrong, and no other."""

from dataclasses import dataclass
from typing import Any, assert_type

import greenroom


@dataclass
class Answer:
    euros: int


@dataclass
class Deps:
    customer: int


def balance(call: greenroom.ToolContext[Deps]) -> int:
    print(call.deps.custmer)  # Wrong.
    return call.deps.customer


def node(state: dict[str, Any], context: greenroom.NodeContext[Deps]) -> None:
    print(context.deps.custmer)  # Wrong.


def for_text(turn: greenroom.TurnContext[str]) -> str:
    print(turn.sate)  # Wrong.
    return turn.deps


def check_text(output: str, turn: greenroom.TurnContext) -> None: ...


def make(context: Any) -> Deps:
    return Deps(context["customer"])


rt = greenroom.Runtime()
bank = rt.define("bank", tools=[balance], deps=make, system=lambda turn: str(turn.deps.customer), output=Answer)
agent = bank("ticket-1")
assert_type(bank, greenroom.Kind[Answer])
assert_type(agent, greenroom.Agent[Answer])
assert_type(bank.run("hi"), greenroom.Reply[Answer])
assert_type(bank.run_stream("hi").result().output, Answer)
assert_type(agent.chat("hi").output, Answer)
assert_type(agent.send("hi").result().output, Answer)
assert_type(agent.approve("id").output, Answer)
assert_type(agent.approve_stream("id").result().output, Answer)
assert_type(agent.chat("hi", output=list[int]).output, list[int])
assert_type(greenroom.run("hi", output=Answer, deps=Deps(1)).output, Answer)
assert_type(greenroom.spawn("a", output={"type": "object"}).chat("hi").output, Any)
assert_type(greenroom.spawn("a", llm=greenroom.model("ollama:qwen3")).chat("hi").output, Any)
either = greenroom.spawn("a", output=Answer | str)
assert_type(either.chat("hi").output, Answer | str)
greenroom.spawn("a", system=lambda turn: turn.deps.anything)


async def main() -> None:
    assert_type((await bank.aio.run("hi")).output, Answer)
    assert_type((await agent.aio.chat("hi")).output, Answer)
    assert_type((await agent.send("hi")).output, Answer)
    assert_type((await greenroom.aio.run("hi", output=int)).output, int)


greenroom.spawn("a", sytem="Be brief.")  # Wrong.
rt.spawn("a", model="openai:gpt-6.1-sol")  # Wrong.
rt.define("a", window="ten")  # Wrong.
rt.define("a", deps=Deps(1))  # Wrong.
rt.define("a", deps=make, system=for_text)  # Wrong.
rt.define("a", deps=make, system=lambda turn: turn.deps.custmer)  # Wrong, to pyright alone.
rt.define("a", output=Answer, validate=check_text)  # Wrong.
agent.configure(sytem="Be brief.")  # Wrong.
agent.chat("hi", contxt={})  # Wrong.
agent.chat("hi", tools=[balance])  # Wrong.
bank.run("hi", key="k")  # Wrong.
print(bank.run("hi").output.dollars)  # Wrong.
print(agent.chat("hi").contnet)  # Wrong.
greenroom.Guard(input=lambda text, turn: False)  # Wrong.
greenroom.Agent("a")  # Wrong.
