"""A conversation becomes a regression test, and is answered again without paying twice."""

import greenroom
from greenroom.testing import ScriptedModel, call


def refund(order: int) -> str:
    """Refund an order."""
    print(f"(order {order} is really refunded)")
    return "refunded"


model = ScriptedModel(call("refund", order=17), "Done.", call("refund", order=17), "Order 17 is refunded. Sorry!")
with greenroom.Runtime() as rt:
    support = rt.spawn("support", llm=model, system="You work in a shop.\nBe brief.", tools=[refund])
    print(support.chat("Please refund order 17.").content)
    recording = support.record()

    # The model makes the same call, which gets its recorded result.
    print(support.regenerate(system="You work in a shop.\nBe kind.").content)

print(greenroom.replay(recording, system="You work in a shop.\nBe brief.", tools=[refund]))
print(greenroom.replay(recording, system="You work in a shop.\nBe kind.", tools=[refund]))
print(greenroom.replay(recording, llm=ScriptedModel(call("refund", order=71)), tools=[refund]))
