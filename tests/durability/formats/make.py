"""Makes the stored file of the current format: python tests/durability/formats/make.py

Run it once for each new format. The files of released formats must never be made again.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import greenroom
from greenroom.actors.journal.records import FORMAT
from greenroom.testing import FakeClock, ScriptedModel, call


def add_to_cart(item: str, context: greenroom.ToolContext) -> str:
    context.state.setdefault("cart", []).append(item)
    return "added"


@greenroom.tool(approval=True)
def pay(amount: int, context: greenroom.ToolContext) -> str:
    return f"paid {amount} for {context.context}"


def make(path):
    with greenroom.Runtime(path, clock=FakeClock()) as rt:
        model = ScriptedModel(call("add_to_cart", item="tea"), "Tea it is.", "Goodbye.", by_prompt=True)
        finished = rt.spawn("finished", llm=model, tools=[add_to_cart])
        first = finished.chat("Tea, please.", key="first")
        finished.chat("That is all.")
        finished.fork("forked", at=first.id).chat("Héllo 🌍")
        deleted = finished.fork("deleted")
        deleted.fork("orphan", at=first.id)
        deleted.delete()

        model = ScriptedModel([call("add_to_cart", item="cake"), call("pay", amount=2**70), call("pay", amount=1)])
        paused = rt.spawn("paused", llm=model, tools=[add_to_cart, pay])
        small = min(paused.chat("Buy cake.", context="user-1").pending, key=lambda q: q.payload["arguments"]["amount"])
        paused.deny(small.id, "twice", by="ops")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM")


if __name__ == "__main__":
    file = Path(__file__).with_name(f"format-{FORMAT}.sqlite")
    file.unlink(missing_ok=True)
    make(file)
