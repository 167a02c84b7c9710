"""A refund desk with an outage, an approval, a budget and an audit log. It runs offline."""

import greenroom
from greenroom.testing import ScriptedModel, call


def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    return f"Refunded {amount} on {order}."


class Audit:
    async def tool(self, call, proceed):
        result = await proceed(call)
        print(f"audit: {call.name}({call.arguments}) -> {result.value}")
        return result


primary = ScriptedModel(then=greenroom.NetworkError("the provider is down"))
spare = ScriptedModel(call("refund", order="A-17", amount=250), "Your refund is on its way.")

with greenroom.Runtime() as rt:
    desk = rt.spawn(
        "desk",
        llm=primary,
        tools=[refund],
        middleware=[
            Audit(),
            greenroom.CallBudget(model_calls=2, per="conversation"),
            greenroom.Fallback(spare),
            greenroom.Retry(2, delay=0.01),
            greenroom.RateLimit(500, 60, concurrent=8),
            greenroom.ToolApproval({"refund": lambda arguments: arguments["amount"] > 100}),
        ],
    )
    (question,) = desk.chat("Please refund order A-17.").pending
    print("needs approval:", question.payload)
    print(desk.approve(question.id).content)
    try:
        desk.chat("And order A-18?")
    except greenroom.LimitExceeded as error:
        print("stopped:", error)
