"""Check that an agent with an approval pays at most once, wherever its process dies."""

import greenroom
from greenroom.testing import ScriptedModel, call, crash_everywhere

payments: list[object] = []


@greenroom.tool(approval=True)
def pay(euros: int) -> str:
    """Pay the invoice."""
    payments.append(euros)
    return "paid"


def scenario(rt: greenroom.Runtime) -> str:
    agent = rt.spawn("accounts", llm=ScriptedModel(call("pay", euros=90), "Done.", by_prompt=True), tools=[pay])
    for question in agent.chat("Pay invoice 12.", key="invoice-12").pending:
        agent.approve(question.id)
    return agent.history()[2]["content"]


for crash in crash_everywhere(scenario):
    assert len(payments) <= 1
    print("after " if crash.stored else "before", "write", crash.write, payments, crash.result[:45])
    payments.clear()
