"""A support agent with a database, a prompt for each customer and a typed answer. A scripted model keeps it offline."""

import sqlite3
from dataclasses import dataclass

import greenroom
from greenroom.testing import ScriptedModel, call

db = sqlite3.connect(":memory:", check_same_thread=False)  # Plain functions run on worker threads.
db.executescript("CREATE TABLE accounts (id, name, balance); INSERT INTO accounts VALUES (7, 'Customer 7', 120.5)")


@dataclass
class Deps:
    db: sqlite3.Connection
    customer: int


@dataclass
class Advice:
    text: str
    block_card: bool


def system(turn: greenroom.TurnContext[Deps]) -> str:
    (name,) = turn.deps.db.execute("SELECT name FROM accounts WHERE id = ?", [turn.deps.customer]).fetchone()
    return f"You are a bank's support agent. You are talking to {name}."


def balance(call: greenroom.ToolContext[Deps]) -> float:
    """The customer's balance, in euros."""
    return float(call.deps.db.execute("SELECT balance FROM accounts WHERE id = ?", [call.deps.customer]).fetchone()[0])


with greenroom.Runtime() as rt:
    support = rt.define(
        "support",
        llm=ScriptedModel(call("balance"), '{"text": "You have 120.50 euros.", "block_card": false}'),
        system=system,
        tools=[balance],
        deps=lambda context: Deps(db, context["customer"]),
        output=Advice,
    )
    print(support.run("What is my balance?", context={"customer": 7}).output.text)
