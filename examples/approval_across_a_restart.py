"""A refund waits for approval while no process is running, and is answered by one that lacks the agent's code."""

import tempfile
from pathlib import Path

import greenroom
from greenroom.testing import ScriptedModel, call


@greenroom.tool(approval=lambda arguments: arguments["euros"] > 100)
def refund(euros: int) -> str:
    """Refund the customer."""
    print(f"Refunding {euros} euros")
    return f"refunded {euros}"


model = ScriptedModel(call("refund", euros=500), "Your refund is on its way.")

with tempfile.TemporaryDirectory() as folder:
    store = Path(folder, "support.db")

    with greenroom.Runtime(store) as service:
        support = service.define("support", llm=model, tools=[refund])
        print(support("ticket-17").chat("The kettle leaks.", key="message-1").status)

    with greenroom.Runtime(store) as desk:
        for question in desk.pending():
            print(question.agent, "asks", question.payload)
            desk.get(question.agent).approve(question.id, arguments={"euros": 250}, by="operator-7")

    with greenroom.Runtime(store) as service:
        support = service.define("support", llm=model, tools=[refund])
        print(support("ticket-17").chat("The kettle leaks.", key="message-1").content)
